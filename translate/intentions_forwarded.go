package translate

import "github.com/xds/xds/internal/mesh"

// A peer's HTTP call ends its TLS at our mesh gateway, which names the caller in x-forwarded-client-cert. By the time
// that the rules see that header, the sidecar has appended an element for the gateway itself.

const (
	// fieldsBeforeURI are those of the first element, in Envoy's order. The caller chooses its Subject, so a search for
	// URI= could find one in there.
	fieldsBeforeURI = `By=[^;,]*;Hash=[0-9a-f]*;(?:(?:Cert|Chain)="[^"]*";)*(?:Subject="(?:[^"\\]|\\.)*";)?URI="?`
	// gatewaysElement is all that may follow a caller's name. Otherwise the name could go on after a comma.
	gatewaysElement = `"?,By=[^,]*`
	// anyFurtherField follows a name that may or may not have ended, since a name can hold these signs too.
	anyFurtherField = `[";,]` + anyBytes
)

// forwardedCallers returns the case for the requests that a gateway of our own trust domain makes for a peer's caller.
// The gateway has no rights of its own.
func forwardedCallers(access mesh.Access, outcomeOf judge) []*matchCase {
	if len(access.Peers) == 0 {
		return nil
	}
	deny := outcomeOf(mesh.Verdict{})
	var peers []*matchCase
	for _, peer := range access.Peers {
		callerIs := func(pattern string) *predicate {
			return matchesRegex(requestHeader(mesh.ClientCertHeader), fieldsBeforeURI+idPattern(peer)+pattern)
		}
		var named []*matchCase
		var allNames []string
		for _, group := range groupCallers(peer, outcomeOf) {
			named = append(named, when(callerIs(oneOfTexts(group.namesInID)+gatewaysElement), group.result))
			allNames = append(allNames, group.namesInID...)
		}
		if len(allNames) > 0 {
			// Such a caller must not get past its own verdict by what it adds to its certificate.
			named = append(named, when(callerIs(oneOfTexts(allNames)+anyFurtherField), deny))
		}
		peers = append(peers, when(callerIs(anyBytes), nested(firstOf(named, outcomeOf(peer.Others)))))
	}
	isGateway := hasPrefix(uriSAN(), mesh.GatewayID(access.TrustDomain, ""))
	return []*matchCase{when(isGateway, nested(firstOf(peers, deny)))}
}

func oneOfTexts(texts []string) string { return "(?:" + alternatives(texts) + ")" }
