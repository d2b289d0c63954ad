package e2e

import (
	"crypto/tls"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

var rbacSeed = flag.Uint64("rbac.seed", 1, "the seed of the random intentions")

const (
	rbacRounds         = 40
	rbacCallsPerCaller = 20
)

// TestEnvoyEnforcesRandomIntentions compares what Envoy lets through with a plain reading of the intentions.
func TestEnvoyEnforcesRandomIntentions(t *testing.T) {
	for stream, policy := range []string{"allow", "deny"} {
		t.Run("default "+policy, func(t *testing.T) {
			m := start(t, h.ConsulOptions{ACL: policy == "deny"})
			m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
			markers := []string{"even", "odd"}
			for _, service := range []string{"api", "db"} {
				m.Intend(service, "even deny", "odd deny")
			}
			apiAddress := h.Local(m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")}).Port)
			dbAddress := h.Local(m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")}).Port)
			// The names overlap, so that a match on part of one would show. No intention names the stranger.
			callers := []string{"web", "web2", "my-web", "stranger"}
			leaves, conns := map[string]tls.Certificate{}, map[string]*h.Conn{}
			for _, name := range slices.Concat(callers, markers) {
				leaves[name] = leafOf(t, m.Consul, name)
				conn, _, err := dialMesh(apiAddress, leaves[name])
				h.Check(t, err)
				defer conn.Close()
				conns[name] = conn
			}

			dice := rbacDice{rand.New(rand.NewPCG(*rbacSeed, uint64(stream)))}
			reasons := map[string]int{}
			for round := range rbacRounds {
				book := rbacBook{defaultAllow: policy == "allow", sources: map[string][]*api.SourceIntention{}}
				for _, destination := range []string{"*", "api", "db"} {
					book.sources[destination] = dice.sources(destination == "api")
				}
				// The last round denied this marker. TCP intentions travel in two parts, and only an allow proves both.
				marker := markers[round%2]
				book.write(t, m, marker, markers[1-round%2])
				h.Eventually(t, "the round at api", func() error { return conns[marker].Do(h.Request{}).From("api") })
				h.Eventually(t, "the round at db", func() error { return pingAs(dbAddress, "db", leaves[marker]) })

				expect := func(caller, destination string, call rbacCall, ifAllowed, ifDenied error) {
					allowed, reason := book.decide(caller, destination, call)
					reasons[fmt.Sprint(destination, ": ", reason)]++
					if allowed && ifAllowed != nil || !allowed && ifDenied != nil {
						written, _ := json.Marshal(book.sources)
						t.Fatalf("seed %d, round %d: %s to %s %v: want allowed=%t by %s, but: %v\n%s", *rbacSeed, round, caller, destination, call,
							allowed, reason, map[bool]error{true: ifAllowed, false: ifDenied}[allowed], written)
					}
				}
				for _, caller := range callers {
					err := pingAs(dbAddress, "db", leaves[caller])
					expect(caller, "db", rbacCall{}, err, h.Closed(err))
					for range rbacCallsPerCaller {
						call := dice.call()
						reply := conns[caller].Do(call.request())
						expect(caller, "api", call, reply.From("api"), reply.Is(403))
					}
				}
			}
			// Dice that never reach a rule would prove nothing about it.
			for _, reason := range []string{
				"api: name to name", "api: * to name", "api: name to *", "api: * to *", "api: the default",
				"db: name to name", "db: * to name", "db: name to *", "db: * to *", "db: the default",
				"api: the first permission", "api: a later permission", "api: an inverted test of a missing header", "api: no permission",
			} {
				if reasons[reason] == 0 {
					t.Errorf("no call was decided by %q: %v", reason, reasons)
				}
			}
		})
	}
}

// rbacBook holds the sources of each destination's intentions.
type rbacBook struct {
	defaultAllow bool
	sources      map[string][]*api.SourceIntention
}

// write stores the wildcard first, so that a service's marker arrives with all that concerns that service.
func (b rbacBook) write(t *testing.T, m *h.Mesh, allowedMarker, deniedMarker string) {
	t.Helper()
	for _, destination := range []string{"*", "api", "db"} {
		sources := b.sources[destination]
		if destination != "*" {
			sources = slices.Concat(sources, []*api.SourceIntention{
				{Name: allowedMarker, Action: api.IntentionActionAllow}, {Name: deniedMarker, Action: api.IntentionActionDeny},
			})
		}
		if len(sources) == 0 {
			m.Delete(api.ServiceIntentions, destination)
			continue
		}
		_, _, err := m.Client.ConfigEntries().Set(&api.ServiceIntentionsConfigEntry{Kind: api.ServiceIntentions, Name: destination, Sources: sources}, nil)
		h.Check(t, err)
	}
}

// decide is the plain reading: only the most specific intention counts, and in it the first permission that matches.
func (b rbacBook) decide(caller, service string, call rbacCall) (allowed bool, reason string) {
	for _, tier := range []struct{ source, destination, reason string }{
		{caller, service, "name to name"}, {"*", service, "* to name"}, {caller, "*", "name to *"}, {"*", "*", "* to *"},
	} {
		for _, source := range b.sources[tier.destination] {
			if source.Name != tier.source {
				continue
			}
			if len(source.Permissions) == 0 {
				return source.Action == api.IntentionActionAllow, tier.reason
			}
			for i, permission := range source.Permissions {
				if !call.matches(permission.HTTP) {
					continue
				}
				if reason = "the first permission"; i > 0 {
					reason = "a later permission"
				}
				if slices.ContainsFunc(permission.HTTP.Header, func(test api.IntentionHTTPHeaderPermission) bool {
					return call.headers[strings.ToLower(test.Name)] == ""
				}) {
					reason = "an inverted test of a missing header"
				}
				return permission.Action == api.IntentionActionAllow, reason
			}
			return b.defaultAllow, "no permission"
		}
	}
	return b.defaultAllow, "the default"
}

type rbacCall struct {
	method, path, query string
	headers             map[string]string
}

func (c rbacCall) request() h.Request {
	r := h.Request{Method: c.method, Path: c.path + c.query}
	for name, value := range c.headers {
		r.Headers = append(r.Headers, name+": "+value)
	}
	return r
}

func (c rbacCall) matches(p *api.IntentionHTTPPermission) bool {
	for _, test := range p.Header {
		value, sent := c.headers[strings.ToLower(test.Name)]
		if holds := sent && textPasses(value, test.Exact, test.Prefix, test.Suffix, test.Regex); holds == test.Invert {
			return false
		}
	}
	return textPasses(c.path, p.PathExact, p.PathPrefix, "", p.PathRegex) && (len(p.Methods) == 0 || slices.Contains(p.Methods, c.method))
}

// textPasses applies the tests that are not empty.
func textPasses(text, exact, prefix, suffix, pattern string) bool {
	return (exact == "" || text == exact) && strings.HasPrefix(text, prefix) && strings.HasSuffix(text, suffix) &&
		(pattern == "" || regexp.MustCompile("^(?:"+pattern+")$").MatchString(text))
}

// rbacDice draws from few values, so that rules overlap and calls hit them.
type rbacDice struct{ *rand.Rand }

func (d rbacDice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d rbacDice) some(choices ...string) (picked []string) {
	for _, i := range d.Perm(len(choices)) {
		if d.IntN(2) == 0 {
			picked = append(picked, choices[i])
		}
	}
	return picked
}

func (d rbacDice) action() api.IntentionAction { return api.IntentionAction(d.pick("allow", "deny")) }

// sources gives permissions only to an HTTP service: Consul refuses them elsewhere.
func (d rbacDice) sources(isHTTP bool) (sources []*api.SourceIntention) {
	for _, name := range d.some("web", "web2", "my-web", "*") {
		source := &api.SourceIntention{Name: name}
		if isHTTP && d.IntN(4) > 0 {
			for range 1 + d.IntN(4) {
				source.Permissions = append(source.Permissions, &api.IntentionPermission{Action: d.action(), HTTP: d.match()})
			}
		} else {
			source.Action = d.action()
		}
		sources = append(sources, source)
	}
	return sources
}

func (d rbacDice) path() string { return d.pick("/", "/a", "/a/", "/a/b", "/ab", "/A", "/a.b", "/b/a") }

func (d rbacDice) value() string { return d.pick("x", "xy", "yx", "X", "x.", "12") }

func (d rbacDice) match() *api.IntentionHTTPPermission {
	p := &api.IntentionHTTPPermission{}
	if d.IntN(3) == 0 {
		p.Methods = d.some("GET", "PUT", "DELETE")
	}
	for range d.IntN(3) {
		test := api.IntentionHTTPHeaderPermission{Name: d.pick("x-a", "X-A", "x-b"), Invert: d.IntN(2) == 0}
		switch d.IntN(5) {
		case 0:
			test.Present = true
		case 1:
			test.Exact = d.value()
		case 2:
			test.Prefix = d.value()
		case 3:
			test.Suffix = d.value()
		default:
			test.Regex = d.pick(`x.`, `\d+`, `x|y`, `.*`)
		}
		p.Header = append(p.Header, test)
	}
	switch n := d.IntN(5); {
	case n == 0:
		p.PathExact = d.path()
	case n == 1:
		p.PathRegex = d.pick(`/a.*`, `/a|/b`, `/[ab]/[ab]`, `.*b`, `/a.b`)
	case n == 2 || len(p.Methods)+len(p.Header) == 0:
		p.PathPrefix = d.path()
	}
	return p
}

func (d rbacDice) call() rbacCall {
	c := rbacCall{method: d.pick("GET", "PUT", "DELETE", "POST"), path: d.path(), query: d.pick("", "", "?q=/a/b"), headers: map[string]string{}}
	for _, name := range d.some("x-a", "x-b") {
		c.headers[name] = d.value()
	}
	return c
}
