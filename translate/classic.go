package translate

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// adapt says in the older way, for classic Envoy, what a message of ours says. Envoy 1.24 has the field append_action
// but ignores it, so it would add a header that was to be replaced.
//
//nolint:staticcheck // the older fields are deprecated
func (t translator) adapt(ours proto.Message) {
	if t.profile != mesh.ClassicEnvoy {
		return
	}
	// It fails only if the callback does.
	_ = eachMessage(ours, func(inner proto.Message) error {
		switch m := inner.(type) {
		case *corev3.HeaderValueOption:
			m.Append = wrapperspb.Bool(m.GetAppendAction() == corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD)
			m.AppendAction = corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD
		case *matcherv3.RegexMatcher:
			m.EngineType = &matcherv3.RegexMatcher_GoogleRe2{GoogleRe2: &matcherv3.RegexMatcher_GoogleRE2{}}
		}
		return nil
	})
}
