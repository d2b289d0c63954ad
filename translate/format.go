package translate

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

var (
	// formatToken matches, in this order, an escaped percent sign, something shaped like a variable, and a lone sign.
	formatToken = regexp.MustCompile(`%%|%([A-Z][A-Z0-9_]*)(\([^)]*\))?(:\d+)?%|%`)
	// Variables that Envoy knows, by whether they need an argument.
	plainVariable = regexp.MustCompile(`^(` + strings.Join([]string{
		`START_TIME(_LOCAL)?|EMIT_TIME(_LOCAL)?|HOSTNAME|PROTOCOL|DURATION`,
		`ROUTE_NAME|VIRTUAL_CLUSTER_NAME|FILTER_CHAIN_NAME`,
		`STREAM_ID|UNIQUE_ID|TRACE_ID|CONNECTION_(ID|TERMINATION_DETAILS)|REQUESTED_SERVER_NAME`,
		`ACCESS_LOG_TYPE|PATH|CUSTOM_FLAGS`,
		`GRPC_STATUS(_NUMBER)?|LOCAL_REPLY_BODY|TLS_JA[34]_FINGERPRINT`,
		`BYTES_(SENT|RECEIVED|RETRANSMITTED)|PACKETS_RETRANSMITTED`,
		`RESPONSE_(CODE|CODE_DETAILS|FLAGS|FLAGS_LONG)|(REQUEST|RESPONSE)(_TX)?_DURATION|ROUNDTRIP_DURATION`,
		`(REQUEST|RESPONSE)_HEADERS_BYTES|RESPONSE_TRAILERS_BYTES`,
		`UPSTREAM_(HOST|HOST_NAME|HOST_NAME_WITHOUT_PORT|CLUSTER|CLUSTER_RAW)`,
		`UPSTREAM_(PROTOCOL|CONNECTION_ID|REQUEST_ATTEMPT_COUNT)`,
		`UPSTREAM_CONNECTION_POOL_READY_DURATION|DOWNSTREAM_HANDSHAKE_DURATION`,
		`(UP|DOWN)STREAM_(TRANSPORT_FAILURE_REASON|(WIRE|HEADER)_BYTES_(SENT|RECEIVED))`,
		`(UP|DOWN)STREAM_TLS_(CIPHER|VERSION|SESSION_ID)`,
		`(UPSTREAM|DOWNSTREAM(_DIRECT)?)_(LOCAL|REMOTE)_(ADDRESS|ADDRESS_WITHOUT_PORT|PORT)`,
		`(UP|DOWN)STREAM_((PEER|LOCAL)_(URI|DNS|IP)_SAN|PEER_(SUBJECT|ISSUER|CERT|CERT_V_START|CERT_V_END))`,
		`DOWNSTREAM_(LOCAL_SUBJECT|PEER_(CHAIN_)?(SERIALS?|FINGERPRINTS?_(1|256)))`,
	}, "|") + `)$`)
	optionalArgument = regexp.MustCompile(`_TIME(_LOCAL)?$|_CERT_V_(START|END)$|^(PATH|GRPC_STATUS)$`)
	argumentVariable = regexp.MustCompile(`^(REQ|RESP|TRAILER|(REQUEST|RESPONSE)_HEADER|RESPONSE_TRAILER|` +
		`REQ_WITHOUT_QUERY|QUERY_PARAM|ENVIRONMENT|CEL|COMMON_DURATION|PER_REQUEST_STATE|` +
		`(UPSTREAM_)?FILTER_STATE|((DYNAMIC|CLUSTER|UPSTREAM)_)?METADATA)$`)
)

func isVariable(name, argument, length string) bool {
	if argumentVariable.MatchString(name) {
		// A header may have one alternative.
		return len(argument) > len("()") && (name == "CEL" || strings.Count(argument, "?") < 2)
	}
	return plainVariable.MatchString(name) &&
		(length == "" || name == "PATH") &&
		(argument == "" || optionalArgument.MatchString(name))
}

// reviewFormat returns safeFormat's text, and reports what looks like a variable and is none.
func (t translator) reviewFormat(subject mesh.Subject, text string) (safe string) {
	safe, unknown := safeFormat(text)
	for _, variable := range unknown {
		t.problems.Report(mesh.UnknownVariable, subject,
			fmt.Sprintf("%q is not a known variable, so it stays text", variable),
			"use one of Envoy's command operators, or write %% for a percent sign")
	}
	return safe
}

// safeFormat keeps Envoy's variables, such as %HOSTNAME%, and escapes every other percent sign. Envoy rejects a whole
// listener or route table for one that it cannot read. Unknown holds what looked like a variable but is none.
func safeFormat(text string) (safe string, unknown []string) {
	safe = formatToken.ReplaceAllStringFunc(text, func(token string) string {
		parts := formatToken.FindStringSubmatch(token)
		name := parts[1]
		if token == "%%" || isVariable(name, parts[2], parts[3]) {
			return token
		}
		if name != "" {
			unknown = append(unknown, token)
		}
		return strings.ReplaceAll(token, "%", "%%")
	})
	return safe, unknown
}
