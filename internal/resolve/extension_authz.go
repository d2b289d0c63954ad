package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/xds/xds/internal/mesh"
)

// authzCluster is Consul's name for an authorization service on a local port.
const authzCluster = "local_ext_authz"

func (r extensionReader) readAuthz(arguments *settings) (authz *mesh.Authz, err error) {
	s := arguments.section("Config")
	defer s.reportUnread()
	const lastStatus = 599
	namespaces, _ := s.list("MetadataContextNamespaces")
	authz = &mesh.Authz{
		StatPrefix:             cmp.Or(s.text("StatPrefix"), "response"),
		IncludePeerCertificate: s.flag("IncludePeerCertificate"),
		LabelsKey:              s.text("BootstrapMetadataLabelsKey"),
		StatusOnError:          cmp.Or(orZero(s.number("StatusOnError", lastStatus)), http.StatusForbidden),
		ClearRouteCache:        s.flag("ClearRouteCache"),
		MetadataNamespaces:     namespaces,
	}
	if body := s.block("WithRequestBody"); body != nil {
		authz.Body = &mesh.AuthzBody{
			MaxBytes:     body.count("MaxRequestBytes"),
			AllowPartial: body.flag("AllowPartialMessage"),
			AsBytes:      body.flag("PackAsBytes"),
		}
		body.reportUnread()
	}
	switch overGRPC, overHTTP := s.block("GrpcService"), s.block("HttpService"); {
	case (overGRPC == nil) == (overHTTP == nil):
		err = errors.New("its Config does not have exactly one of a GrpcService and an HttpService")
	case overGRPC != nil:
		authz.Callout, err = r.readGRPCService(overGRPC, authzCluster)
	default:
		authz.Callout, authz.HTTP, err = r.readHTTPService(overHTTP)
	}
	return authz, err
}

func (r extensionReader) readHTTPService(s *settings) (mesh.Callout, *mesh.AuthzHTTP, error) {
	defer s.reportUnread()
	request, response := s.section("AuthorizationRequest"), s.section("AuthorizationResponse")
	defer request.reportUnread()
	defer response.reportUnread()
	callout, err := r.readTarget(s.section("Target"), authzCluster, mesh.HTTP)
	headers, headersErr := readHeaders(request, "HeadersToAdd")
	callout.Headers = headers
	names := func(s *settings, key string) []mesh.ValueMatch {
		matches, matchErr := readHeaderNames(s, key)
		err = cmp.Or(err, matchErr)
		return matches
	}
	service := &mesh.AuthzHTTP{
		PathPrefix:              s.text("PathPrefix"),
		RequestHeaders:          names(request, "AllowedHeaders"),
		UpstreamHeaders:         names(response, "AllowedUpstreamHeaders"),
		UpstreamHeadersToAppend: names(response, "AllowedUpstreamHeadersToAppend"),
		ClientHeaders:           names(response, "AllowedClientHeaders"),
		ClientHeadersOnSuccess:  names(response, "AllowedClientHeadersOnSuccess"),
		MetadataFromHeaders:     names(response, "DynamicMetadataFromHeaders"),
	}
	return callout, service, cmp.Or(err, headersErr)
}

// readHeaderNames ignores letter case, since Envoy has all names in lower case.
func readHeaderNames(s *settings, key string) (matches []mesh.ValueMatch, _ error) {
	for _, block := range s.blocks(key) {
		block.flag("IgnoreCase")
		match := mesh.ValueMatch{
			Exact:      block.text("Exact"),
			Prefix:     block.text("Prefix"),
			Suffix:     block.text("Suffix"),
			Contains:   block.text("Contains"),
			Regex:      block.text("SafeRegex"),
			IgnoreCase: true,
		}
		block.reportUnread()
		if hasOneTest(match, false) != nil || !isRE2(match.Regex) {
			return nil, fmt.Errorf("an item of %s does not have exactly one valid test", key)
		}
		matches = append(matches, match)
	}
	return matches, nil
}
