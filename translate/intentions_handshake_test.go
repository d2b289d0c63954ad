package translate_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"pgregory.net/rapid"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/translate"
)

func TestTheHandshakeAdmitsExactlyTheAllowedCallers(t *testing.T) {
	// Few letters, so that names often start with each other.
	name := rapid.StringOfN(rapid.RuneFrom([]rune("ab.]^ é%")), 1, 4, -1)
	rapid.Check(t, func(t *rapid.T) {
		access := mesh.Access{
			TrustDomain: trustDomain,
			RootPEM:     "roots",
			Datacenter:  "dc1",
			Callers:     map[mesh.Caller]mesh.Verdict{},
			Others:      mesh.Verdict{Allow: rapid.Bool().Draw(t, "default allow")},
			Handshake:   &mesh.Handshake{},
		}
		if access.Others.Allow {
			access.Handshake.PrefixBytes = rapid.IntRange(0, 3).Draw(t, "prefix bytes")
		}
		named := rapid.SliceOf(name).Draw(t, "named")
		for i, caller := range named {
			access.Callers[mesh.Caller{TrustDomain: trustDomain, Name: caller}] = mesh.Verdict{Allow: rapid.Bool().Draw(t, fmt.Sprint("allow ", i))}
		}
		part := translate.Intentions(mesh.Inbound{Callee: mesh.Callee{ClientsSecret: "callers"}, Name: "rules"}, access, mesh.CurrentEnvoy)
		admits, substituteAdmits := handshakeOf(t, part), handshakeOf(t, part.Substitute())
		for _, caller := range append(named, rapid.SliceOfN(name, 20, 20).Draw(t, "strangers")...) {
			want := access.VerdictFor(mesh.Caller{TrustDomain: trustDomain, Name: caller}).Allow && !access.RefusesByPrefix(caller)
			for _, datacenter := range []string{"dc1", "dc2"} {
				if id := mesh.SPIFFEID(trustDomain, datacenter, caller); admits(id) != want || substituteAdmits(id) {
					t.Fatalf("%s is admitted: %t, and by the substitute: %t", id, admits(id), substituteAdmits(id))
				}
			}
		}
	})
}

// handshakeOf returns whether the secret of a part admits a URI SAN, as Envoy decides that.
func handshakeOf(t *rapid.T, part translate.Part) func(id string) bool {
	messages, _ := part.Build()
	matchers := messages[1].(*tlsv3.Secret).GetValidationContext().GetMatchTypedSubjectAltNames()
	if len(matchers) == 0 {
		t.Fatal("an empty list admits anyone")
	}
	expression := regexp.MustCompile("^(?:" + matchers[0].GetMatcher().GetSafeRegex().GetRegex() + ")$")
	return func(id string) bool {
		return expression.MatchString(id) || slices.ContainsFunc(matchers, func(m *tlsv3.SubjectAltNameMatcher) bool {
			suffix := m.GetMatcher().GetSuffix()
			return id == m.GetMatcher().GetExact() || suffix != "" && strings.HasSuffix(id, suffix)
		})
	}
}
