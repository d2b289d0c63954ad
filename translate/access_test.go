package translate_test

import (
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"github.com/hashicorp/consul/api"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/translate"
)

const (
	trustDomain = "td.consul"
	callee      = "db"
)

// callerNames hold each other as prefix and suffix, or need escaping, since sloppy matching would confuse those.
func callerNames() []string { return []string{"web", "Web", "web2", "my-web", "w.b", "a b"} }

// Three things must agree on each call: Consul's documented precedence, resolve's verdict, and the rules that Envoy gets.
func TestEnvoyEnforcesTheIntentions(t *testing.T) {
	for _, kind := range []api.ServiceKind{api.ServiceKindConnectProxy, api.ServiceKindTerminatingGateway} {
		for _, protocol := range []mesh.Protocol{mesh.TCP, mesh.HTTP} {
			t.Run(string(kind)+"/"+string(protocol), rapid.MakeCheck(func(t *rapid.T) {
				p := drawPolicy(t, protocol)
				p.profile = oneOf(t, "profile", mesh.CurrentEnvoy, mesh.ClassicEnvoy)
				checkIntentions(t, p, kind)
			}))
		}
	}
}

func checkIntentions(t *rapid.T, p policy, kind api.ServiceKind) {
	reader, proxy := p.resolve(kind)
	envoy := sentAs(t, reader, proxy, p.profile)
	for _, name := range append(callerNames(), "stranger") {
		// Diagnosis goes by this one.
		access, _ := resolve.AccessFor(reader, mesh.Callee{Service: mesh.Local(callee), HTTP: p.protocol.IsHTTP()}, mesh.Local(name))
		verdict := access.VerdictFor(mesh.Caller{TrustDomain: access.TrustDomain, Name: name})
		for _, c := range drawCalls(t, p.protocol) {
			for _, datacenter := range []string{"dc1", "dc2"} {
				c.uriSAN = mesh.SPIFFEID(trustDomain, datacenter, name)
				got := envoy.admits(c)
				if !p.permits(name, c, got) || verdictAllows(verdict, p.protocol, c) != got {
					t.Fatalf("Envoy says %t for %+v", got, c)
				}
				if p.protocol == mesh.TCP && p.profile == mesh.CurrentEnvoy && envoy.keeps(c) != got {
					t.Fatalf("Envoy says %t for the open connection of %s", !got, c.uriSAN)
				}
			}
			for _, c.uriSAN = range impostors(name) {
				if envoy.admits(c) {
					t.Fatalf("Envoy admits %+v", c)
				}
			}
		}
	}
}

// Generated cases may miss the one request that tells two matchers apart. So each test that a permission can make also
// meets each request, on its own.
func TestEachPermissionOnEachRequest(t *testing.T) {
	permissions := pathPermissions()
	for _, methods := range [][]string{{"GET", "PUT"}, {"P.T"}} {
		permissions = append(permissions, api.IntentionHTTPPermission{Methods: methods})
	}
	for _, header := range headerPermissions() {
		permissions = append(permissions, api.IntentionHTTPPermission{Header: []api.IntentionHTTPHeaderPermission{header}})
	}
	var calls []call
	for _, method := range requestMethods() {
		calls = append(calls, call{method: method, path: "/"})
	}
	for _, path := range requestPaths() {
		calls = append(calls, call{method: "GET", path: path})
	}
	for _, headers := range requestHeaders() {
		calls = append(calls, call{method: "GET", path: "/", headers: headers})
	}
	for _, http := range permissions {
		for _, action := range []api.IntentionAction{api.IntentionActionAllow, api.IntentionActionDeny} {
			source := &api.SourceIntention{Name: "web", Permissions: []*api.IntentionPermission{{Action: action, HTTP: &http}}}
			p := policy{
				protocol:     mesh.HTTP,
				defaultAllow: action == api.IntentionActionDeny,
				toCallee:     []*api.SourceIntention{source},
			}
			reader, proxy := p.resolve(api.ServiceKindConnectProxy)
			envoy := sentTo(t, reader, proxy)
			for _, c := range calls {
				c.uriSAN = mesh.SPIFFEID(trustDomain, "dc1", "web")
				if got := envoy.admits(c); !p.permits("web", c, got) {
					t.Errorf("with %s %+v, Envoy says %t for %+v", action, http, got, c)
				}
			}
		}
	}
}

// When a service changes from TCP to HTTP, its TCP listener drains and still has connections. It cannot see requests, so
// it must let through only the callers that need no permission.
func TestADrainingTCPListenerDeniesCallersWithPermissions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		reader, before := policy{protocol: mesh.TCP}.resolve(api.ServiceKindConnectProxy)
		oldListener := find(sentTo(t, reader, before), func(*listenerv3.Listener) bool { return true })
		now := drawPolicy(t, mesh.HTTP)
		reader, after := now.resolve(api.ServiceKindConnectProxy)
		envoy := sentTo(t, reader, after)
		envoy.resources = slices.Insert(envoy.resources, 0, proto.Message(oldListener))

		now.protocol = mesh.TCP
		for _, name := range append(callerNames(), "stranger") {
			c := call{uriSAN: mesh.SPIFFEID(trustDomain, "dc1", name)}
			if want := now.allows(name, c); envoy.admits(c) != want || envoy.keeps(c) != want {
				t.Fatalf("for %q, admits is %t and keeps is %t", name, envoy.admits(c), envoy.keeps(c))
			}
		}
	})
}

func TestACallerOfAnotherTrustDomainSharesNoRightsWithItsNamesake(t *testing.T) {
	local := mesh.Caller{TrustDomain: trustDomain, Name: "web"}
	foreign := mesh.Caller{TrustDomain: "other.consul", Name: "web"}
	for _, protocol := range []mesh.Protocol{mesh.TCP, mesh.HTTP} {
		for _, defaultAllow := range []bool{false, true} {
			reader, proxy := policy{protocol: protocol, defaultAllow: defaultAllow}.resolve(api.ServiceKindConnectProxy)
			access, _ := resolve.Access(reader, proxy.Inbounds[0].Callee)
			access.Callers = map[mesh.Caller]mesh.Verdict{foreign: {Allow: !defaultAllow}}
			envoy := sentTo(t, reader, proxy)
			edited, _ := translate.Intentions(proxy.Inbounds[0], access, mesh.CurrentEnvoy).Build()
			envoy.resources = append(edited, envoy.resources...)
			for caller, want := range map[mesh.Caller]bool{local: defaultAllow, foreign: false} {
				c := call{uriSAN: mesh.SPIFFEID(caller.TrustDomain, "dc1", caller.Name), method: "GET", path: "/"}
				if envoy.admits(c) != want || access.VerdictFor(caller).Allow != want {
					t.Errorf("%s, default allow %t: %v does not get %t", protocol, defaultAllow, caller, want)
				}
			}
		}
	}
}

// impostors are certificates that hold a service's name and are not that service.
func impostors(name string) []string {
	return []string{
		"",
		mesh.SPIFFEID("other.consul", "dc1", name),
		mesh.SPIFFEID(trustDomain+".example", "dc1", name),
		"spiffe://" + trustDomain + "/ns/team/dc/dc1/svc/" + name,
		"spiffe://" + trustDomain + "/agent/client/dc/dc1/id/" + name,
	}
}

// A part that Envoy rejects, or that is invalid, is replaced by its substitute.
func TestTheSubstituteOfIntentionsDeniesEveryone(t *testing.T) {
	for _, kind := range []api.ServiceKind{api.ServiceKindConnectProxy, api.ServiceKindTerminatingGateway} {
		for _, protocol := range []mesh.Protocol{mesh.TCP, mesh.HTTP, mesh.HTTP2, mesh.GRPC} {
			reader, proxy := policy{protocol: protocol, defaultAllow: true}.resolve(kind)
			envoy := sentTo(t, reader, proxy)
			c := call{uriSAN: mesh.SPIFFEID(trustDomain, "dc1", "web"), method: "GET", path: "/"}
			if !envoy.admits(c) {
				t.Fatalf("%s, %s: the call is denied before the substitute", kind, protocol)
			}
			for _, part := range intentionsOf(reader, proxy, mesh.CurrentEnvoy) {
				replacements, _ := part.Substitute().Build()
				envoy.resources = append(replacements, envoy.resources...)
			}
			if envoy.admits(c) {
				t.Errorf("%s, %s: the substitute admits a call", kind, protocol)
			}
		}
	}
}

func intentionsOf(reader *state.Reader, proxy mesh.Proxy, profile mesh.Profile) (parts []translate.Part) {
	for _, inbound := range proxy.Inbounds {
		access, _ := resolve.Access(reader, inbound.Callee)
		parts = append(parts, translate.Intentions(inbound, access, profile))
	}
	return parts
}

func sentTo(t failer, reader *state.Reader, proxy mesh.Proxy) envoyModel {
	return sentAs(t, reader, proxy, mesh.CurrentEnvoy)
}

func sentAs(t failer, reader *state.Reader, proxy mesh.Proxy, profile mesh.Profile) envoyModel {
	envoy := envoyModel{t: t}
	for _, part := range append(intentionsOf(reader, proxy, profile), translate.Parts(proxy, profile)...) {
		resources, _ := part.Build()
		envoy.resources = append(envoy.resources, resources...)
	}
	for _, assignment := range proxy.Assignments {
		envoy.resources = append(envoy.resources, translate.Endpoints(resolve.Endpoints(reader, assignment), profile))
	}
	return envoy
}

// policy is what Consul holds about calls to the callee.
type policy struct {
	protocol     mesh.Protocol
	defaultAllow bool
	profile      mesh.Profile
	// toCallee and toAnyone are the sources of the callee's own entry, and of the entry for *.
	toCallee, toAnyone []*api.SourceIntention
	// jwt is the rule of the callee's own entry. Only the providers "a" and "b" exist.
	jwt *api.IntentionJWTRequirement
	// exportedTo is the peer, if any, that may call. From is the one whose callers are judged, or "" for local ones.
	exportedTo, from string
}

func (p policy) resolve(kind api.ServiceKind) (*state.Reader, mesh.Proxy) {
	store := state.NewStore()
	store.SetCluster(state.ConsulCluster{Datacenter: "dc1", DefaultAllow: p.defaultAllow, JWT: true})
	store.SetRoots(state.Roots{TrustDomain: trustDomain, PEM: "roots"})
	store.SetInstances(callee, []*api.ServiceEntry{{
		Node:    &api.Node{Node: "node", Address: "10.0.0.1"},
		Service: &api.AgentService{ID: callee, Service: callee, Port: 8080},
	}})
	store.SetEntries(map[string][]api.ConfigEntry{
		api.ServiceDefaults: {&api.ServiceConfigEntry{Name: callee, Protocol: string(p.protocol)}},
		api.JWTProvider:     {providerNamed("a"), providerNamed("b")},
		api.ServiceIntentions: {
			&api.ServiceIntentionsConfigEntry{Name: callee, Sources: p.toCallee, JWT: p.jwt},
			&api.ServiceIntentionsConfigEntry{Name: "*", Sources: p.toAnyone},
		},
		api.TerminatingGateway: {&api.TerminatingGatewayConfigEntry{Name: "proxy", Services: []api.LinkedService{{Name: callee}}}},
	})
	if p.exportedTo != "" {
		var peerings state.Peerings
		for _, name := range []string{"other", "third"} {
			peering := state.Peering{Name: name, State: api.PeeringStateActive, TrustDomain: name + ".consul", RootPEM: name}
			peerings.List = append(peerings.List, peering)
		}
		store.SetPeerings(peerings, nil)
		exports := []api.ExportedService{{Name: callee, Consumers: []api.ServiceConsumer{{Peer: p.exportedTo}}}}
		store.SetEntries(map[string][]api.ConfigEntry{
			api.ExportedServices: {&api.ExportedServicesConfigEntry{Name: "default", Services: exports}},
		})
	}
	service := &api.AgentService{Kind: kind, ID: "proxy", Service: "proxy", Port: 21000}
	if kind == api.ServiceKindConnectProxy {
		service.Proxy = &api.AgentServiceConnectProxyConfig{DestinationServiceName: callee, LocalServicePort: 8080}
	}
	reader := store.View().Reader()
	return reader, resolve.Registered(reader, &state.Registration{Node: "node", Service: service}, resolve.Asker{Profile: p.profile})
}

// permits reports whether Envoy may give an answer. For a plain path there is one right answer. Another spelling may be
// allowed only if the path that an app would take it for is, and denied only if the caller is denied some path.
func (p policy) permits(caller string, c call, allowed bool) bool {
	sent, _, _ := strings.Cut(c.path, "?")
	decoded, _ := url.PathUnescape(sent)
	c.path = path.Clean("/" + strings.NewReplacer(`\`, "/", "..;", "..").Replace(decoded))
	if strings.HasSuffix(decoded, "/") && c.path != "/" {
		c.path += "/"
	}
	if c.path == sent || allowed {
		return p.allows(caller, c) == allowed
	}
	return !p.allows(caller, c) || p.namesPath(caller)
}

// namesPath reports whether a source that covers a caller has a permission for less than every path.
func (p policy) namesPath(caller string) bool {
	source := p.sourceFor(caller)
	return source != nil && slices.ContainsFunc(source.Permissions, func(permission *api.IntentionPermission) bool {
		http := permission.HTTP
		return http.PathExact+http.PathRegex != "" || len(http.PathPrefix) > 1
	})
}

// allows follows Consul's documentation: the most exact destination wins, then the most exact source, then the first
// permission that matches, then the default.
func (p policy) allows(caller string, c call) bool {
	if source := p.sourceFor(caller); source != nil {
		return p.sourceAllows(source, c)
	}
	return p.defaultAllow
}

func (p policy) sourceFor(caller string) *api.SourceIntention {
	for _, sources := range [][]*api.SourceIntention{p.toCallee, p.toAnyone} {
		for _, name := range []string{caller, "*"} {
			i := slices.IndexFunc(sources, func(s *api.SourceIntention) bool { return s.Name == name && s.Peer == p.from })
			if i >= 0 {
				return sources[i]
			}
		}
	}
	return nil
}

func (p policy) sourceAllows(source *api.SourceIntention, c call) bool {
	if len(source.Permissions) == 0 || p.protocol == mesh.TCP {
		return source.Action == api.IntentionActionAllow
	}
	verdict := mesh.Verdict{Allow: p.defaultAllow}
	for _, permission := range source.Permissions {
		http := permission.HTTP
		match := mesh.Match{PathExact: http.PathExact, PathPrefix: http.PathPrefix, PathRegex: http.PathRegex, Methods: http.Methods}
		for _, h := range http.Header {
			match.Headers = append(match.Headers, mesh.ValueMatch{
				Name: h.Name, Exact: h.Exact, Prefix: h.Prefix, Suffix: h.Suffix, Contains: h.Contains, Regex: h.Regex,
				IgnoreCase: h.IgnoreCase, Invert: h.Invert,
			})
		}
		verdict.Rules = append(verdict.Rules, mesh.Rule{Match: match, Allow: permission.Action == api.IntentionActionAllow})
	}
	return verdictAllows(verdict, p.protocol, c)
}

func verdictAllows(verdict mesh.Verdict, protocol mesh.Protocol, c call) bool {
	if protocol == mesh.TCP {
		return verdict.Allow && len(verdict.Rules) == 0
	}
	for _, rule := range verdict.Rules {
		if applies(rule, c) {
			return rule.Allow
		}
	}
	return verdict.Allow
}

// applies judges by the path without its query.
func applies(rule mesh.Rule, c call) bool {
	match := rule.Match
	if len(match.Methods) > 0 && !slices.Contains(match.Methods, c.method) {
		return false
	}
	for _, h := range match.Headers {
		value, present := c.headers[h.Name]
		if (present && matchesValue(h, value)) == h.Invert {
			return false
		}
	}
	sent, _, _ := strings.Cut(c.path, "?")
	if rule.Guard {
		return matchesWhole(match.PathRegex, sent) != rule.InvertPath
	}
	path, _ := url.PathUnescape(sent)
	if match.PathRegex != "" {
		return matchesWhole(match.PathRegex, path)
	}
	return matchesValue(mesh.ValueMatch{Exact: match.PathExact, Prefix: match.PathPrefix}, path)
}

func matchesValue(m mesh.ValueMatch, value string) bool {
	if m.IgnoreCase {
		value = strings.ToLower(value)
	}
	return (m.Exact == "" || value == m.Exact) && (m.Regex == "" || matchesWhole(m.Regex, value)) &&
		strings.HasPrefix(value, m.Prefix) && strings.HasSuffix(value, m.Suffix) && strings.Contains(value, m.Contains)
}

func oneOf[V any](t *rapid.T, label string, values ...V) V {
	return rapid.SampledFrom(values).Draw(t, label)
}

func drawAction(t *rapid.T) api.IntentionAction {
	return oneOf(t, "action", api.IntentionActionAllow, api.IntentionActionDeny)
}

func drawPolicy(t *rapid.T, protocol mesh.Protocol) policy {
	return policy{
		protocol:     protocol,
		defaultAllow: rapid.Bool().Draw(t, "default allow"),
		toCallee:     drawSources(t, true),
		// Consul refuses permissions towards *.
		toAnyone: drawSources(t, false),
	}
}

func drawSources(t *rapid.T, mayHavePermissions bool) (sources []*api.SourceIntention) {
	names := rapid.SliceOfDistinct(rapid.SampledFrom(append(callerNames(), "*")), rapid.ID).Draw(t, "sources")
	for _, name := range names {
		source := &api.SourceIntention{Name: name, Peer: oneOf(t, "peer", "", "", "", "other")}
		if mayHavePermissions && rapid.Bool().Draw(t, "has permissions") {
			source.Permissions = rapid.SliceOfN(rapid.Custom(drawPermission), 1, 3).Draw(t, "permissions")
		} else {
			source.Action = drawAction(t)
		}
		sources = append(sources, source)
	}
	return sources
}

func pathPermissions() []api.IntentionHTTPPermission {
	return []api.IntentionHTTPPermission{
		{},
		{PathExact: "/a.b"},
		{PathExact: "/admin"},
		{PathPrefix: "/admin/"},
		{PathPrefix: "/"},
		{PathRegex: "/admin/.*"},
		{PathRegex: `.*\.b`},
		{PathRegex: `^/(admin|a:b)$`},
		{PathRegex: `/[^/]+`},
		{PathRegex: `(?i)/ADMIN\b.*`},
		{PathRegex: `/admin\?x`},
	}
}

func headerPermissions() (all []api.IntentionHTTPHeaderPermission) {
	tests := []api.IntentionHTTPHeaderPermission{
		{Present: true},
		{Exact: "ab"},
		{Prefix: "a"},
		{Suffix: "b"},
		{Contains: "b"},
		{Regex: "a."},
	}
	for _, header := range tests {
		header.Name = "x-role"
		for _, header.Invert = range []bool{false, true} {
			for _, header.IgnoreCase = range []bool{false, true} {
				all = append(all, header)
			}
		}
	}
	return all
}

func requestMethods() []string { return []string{"GET", "PUT", "POST", "GETS"} }

func requestPaths() []string {
	return []string{
		"/", "/admin", "/admins", "/admin/x", "//admin", "//admin/x", "/admin//x", "/%61d%6Din", "/ad%6din/x",
		"/admin%2Fx", "/admin%5cx", "/a.b", "/axb", "/x/admin/",
		"/admin?x", "/admin?", "/x?/admin/", "/x?y.b", "/a.b?x//../%2F", "/a:b", "/a%3ab", "/a%2eb",
		"/x/../admin", "/x/%2e%2E/admin", "/x/.%2e/admin/y", "/x/..;/admin", "/./admin", "/admin/x/..", `/x\..\admin`,
		"/admin/../x", "/admin/..x", "/.admin",
	}
}

func requestHeaders() []map[string]string {
	all := []map[string]string{{}}
	for _, role := range []string{"ab", "AB", "abc", "cab", "x"} {
		all = append(all, map[string]string{"x-role": role})
	}
	return all
}

func drawPermission(t *rapid.T) *api.IntentionPermission {
	http := oneOf(t, "path", pathPermissions()...)
	http.Methods = oneOf(t, "methods", nil, nil, []string{"GET"}, []string{"GET", "PUT"})
	if rapid.Bool().Draw(t, "has header") {
		http.Header = append(http.Header, oneOf(t, "header", headerPermissions()...))
	}
	return &api.IntentionPermission{Action: drawAction(t), HTTP: &http}
}

func drawCalls(t *rapid.T, protocol mesh.Protocol) []call {
	if protocol == mesh.TCP {
		return []call{{}}
	}
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) call {
		return call{
			method:  oneOf(t, "method", requestMethods()...),
			path:    oneOf(t, "path", requestPaths()...),
			headers: oneOf(t, "headers", requestHeaders()...),
		}
	}), 4, 4).Draw(t, "calls")
}
