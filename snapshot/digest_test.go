package snapshot

import (
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/xds/xds/internal/mesh"
)

func TestDigestsAreEqualOnlyForEqualValues(t *testing.T) {
	values := func() []any {
		return []any{
			nil, "", "\xff", "\xfe", 1, uint(1), 1.0, 1.5, true, false,
			[]string{"ab", ""},
			[]string{"a", "b"},
			[]string{"ab"},
			netip.Addr{},
			netip.MustParseAddr("::"), netip.MustParseAddr("0.0.0.0"), netip.MustParseAddr("::ffff:0.0.0.0"),
			netip.MustParseAddr("fe80::1%a"), netip.MustParseAddr("fe80::1%b"), mesh.Secret("a"), mesh.Secret("b"),
			mesh.Route{},
			mesh.Route{Timeout: new(time.Duration(0))},
			mesh.Route{IdleTimeout: new(time.Duration(0))},
			mesh.Match{PathExact: "/"},
			mesh.Match{PathPrefix: "/"},
			map[string]any{"a": "1", "b": 2, "c": nil},
			map[string]any{"a": 1, "b": "2", "c": nil},
			map[string]any{"a": "1", "b": 2},
			[2]string{},
			[2]string{"a", ""},
			[2]string{"", "a"},
			map[[2]int]bool{{1, 2}: true, {2, 1}: false},
			map[[2]int]bool{{1, 2}: false, {2, 1}: true},
			map[mesh.ServiceID]int{{Name: "a"}: 1, {Peer: "a"}: 2, {Datacenter: "a"}: 3},
			map[mesh.ServiceID]int{{Name: "a"}: 2, {Peer: "a"}: 1, {Datacenter: "a"}: 3},
			mesh.Access{Callers: map[mesh.Caller]mesh.Verdict{{Name: "a"}: {Allow: true}, {Name: "b"}: {}}},
			mesh.Access{Callers: map[mesh.Caller]mesh.Verdict{{Name: "a"}: {}, {Name: "b"}: {Allow: true}}},
			mesh.Chain{Filters: []mesh.Filter{mesh.GRPCStats{}}},
			mesh.Chain{Filters: []mesh.Filter{mesh.GRPCBridge{}}},
		}
	}
	for _, a := range values() {
		for _, b := range values() {
			if same := digest(a) == digest(b); same != reflect.DeepEqual(a, b) {
				t.Errorf("the digests of %#v and %#v are equal: %t", a, b, same)
			}
		}
	}
}
