package translate

import (
	"cmp"
	"strings"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	withoutqueryv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/formatter/req_without_query/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// Only RBAC's shadow rules leave their outcome in the metadata on every Envoy, and on TCP. So for a denial log they
// repeat the intentions, with an Origin as the name of each action.

// namedAction is rbacAction for those rules.
func namedAction(allow bool, origin string) *outcome {
	if allow {
		return rbacAction(true)
	}
	return action("action", &rbacv3.Action{Name: cmp.Or(origin, "none can be applied"), Action: rbacv3.RBAC_DENY})
}

func (t translator) requestDenialLog(log mesh.DenialLog) *accesslogv3.AccessLog {
	format := denialFormat(log, intentionsFilter)
	fields := format.GetJsonFormat().GetFields()
	fields["method"] = structpb.NewStringValue("%REQ(:METHOD)%")
	fields["request_id"] = structpb.NewStringValue("%REQ(X-REQUEST-ID)%")
	// The query may hold a token.
	fields["path"] = structpb.NewStringValue("%PATH(NQ:PATH)%")
	if t.profile == mesh.ClassicEnvoy {
		fields["path"] = structpb.NewStringValue("%REQ_WITHOUT_QUERY(:PATH)%")
		format.Formatters = []*corev3.TypedExtensionConfig{
			extension("envoy.formatter.req_without_query", &withoutqueryv3.ReqWithoutQuery{}),
		}
	}
	return denialLog(log, intentionsFilter, format)
}

func connectionDenialLog(log mesh.DenialLog) *accesslogv3.AccessLog {
	return denialLog(log, connectionIntentionsFilter, denialFormat(log, connectionIntentionsFilter))
}

// denialFormat takes the namespace of the RBAC filter's metadata.
func denialFormat(log mesh.DenialLog, namespace string) *corev3.SubstitutionFormatString {
	fields := map[string]*structpb.Value{
		"time":           structpb.NewStringValue("%START_TIME%"),
		"caller":         structpb.NewStringValue("%DOWNSTREAM_PEER_URI_SAN%"),
		"caller_address": structpb.NewStringValue("%DOWNSTREAM_DIRECT_REMOTE_ADDRESS%"),
		"destination":    structpb.NewStringValue(strings.ReplaceAll(log.Destination, "%", "%%")),
		"intention":      structpb.NewStringValue("%DYNAMIC_METADATA(" + namespace + ":shadow_effective_policy_id)%"),
	}
	return &corev3.SubstitutionFormatString{
		Format: &corev3.SubstitutionFormatString_JsonFormat{JsonFormat: &structpb.Struct{Fields: fields}},
	}
}

func denialLog(log mesh.DenialLog, namespace string, format *corev3.SubstitutionFormatString) *accesslogv3.AccessLog {
	denied := &matcherv3.MetadataMatcher{
		Filter: namespace,
		Path: []*matcherv3.MetadataMatcher_PathSegment{
			{Segment: &matcherv3.MetadataMatcher_PathSegment_Key{Key: "shadow_engine_result"}},
		},
		Value: textValue("denied"),
	}
	built := logTo("denial_log", logSink(mesh.AccessLog{Path: log.Path}, format))
	built.Filter = &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_MetadataFilter{
		MetadataFilter: &accesslogv3.MetadataFilter{Matcher: denied, MatchIfKeyNotFound: wrapperspb.Bool(false)},
	}}
	return built
}

func textValue(text string) *matcherv3.ValueMatcher {
	return &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_StringMatch{StringMatch: exactly(text)}}
}
