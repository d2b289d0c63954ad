package edit

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

func emptyState(version string) state.View {
	store := state.NewStore()
	store.SetCluster(state.ConsulCluster{Datacenter: "dc1", Version: version})
	return store.View()
}

func files(texts ...string) (request Request) {
	for i, text := range texts {
		request.Files = append(request.Files, File{Name: fmt.Sprintf("f%d", i+1), Text: text})
	}
	return request
}

func mustApply(t testing.TB, before state.View, request Request) Outcome {
	t.Helper()
	outcome, err := Apply(context.Background(), before, request)
	if err != nil {
		t.Fatal(err)
	}
	return outcome
}

func expectEdits(t *testing.T, outcome Outcome, want ...string) {
	t.Helper()
	var got []string
	for _, e := range outcome.Edits {
		got = append(got, fmt.Sprintf("%s %s/%s", e.Effect, e.Kind, e.Name))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the edits are %q, want %q", got, want)
	}
}

func expectNote(t *testing.T, e Edit, part string) {
	t.Helper()
	if !strings.Contains(strings.Join(e.Notes, "\n"), part) {
		t.Errorf("the notes on %s/%s are %q, want one with %q", e.Kind, e.Name, e.Notes, part)
	}
}

const (
	webRouter  = `Kind = "service-router" Name = "web"`
	webOverTCP = `Kind = "service-defaults" Name = "web" Protocol = "tcp"`
	webService = `service { name = "web" port = 80 connect { sidecar_service { proxy {
		upstreams { destination_name = "api" local_bind_port = 9000 } } } } }`
)

func globalProtocol(protocol string) string {
	return fmt.Sprintf(`Kind = "proxy-defaults" Name = "global" Config { protocol = %q }`, protocol)
}

func TestRefusedEditsAreTriedAgainAndComeLast(t *testing.T) {
	before := emptyState("1.14.5")
	outcome := mustApply(t, before, files(`Kind = "service-splitter" Name = "api"`, webRouter, webService, globalProtocol("http")))
	expectEdits(t, outcome, "create proxy-defaults/global", "create service-router/web", "create service/web", "refused service-splitter/api")
	if outcome.Edits[1].Refusal != "" {
		t.Errorf("an edit that went in keeps its refusal: %s", outcome.Edits[1].Refusal)
	}
	if outcome.After.Reader().Entry(api.ServiceSplitter, "api") != nil {
		t.Error("the refused entry is in the state")
	}

	request := files(webOverTCP)
	request.Deletes = []string{"Service-Router/WEB", "service-router/web"}
	expectEdits(t, mustApply(t, outcome.After, request), "delete service-router/WEB", "create service-defaults/web")
}

func TestDeletingWhatDoesNotExistSuggestsAName(t *testing.T) {
	before := mustApply(t, emptyState(""), files(webOverTCP, webService)).After
	outcome := mustApply(t, before, Request{Deletes: []string{"service-defaults/wbe", "service/webb"}})
	expectEdits(t, outcome, "unchanged service-defaults/wbe", "refused service/webb")
	expectNote(t, outcome.Edits[0], `did you mean "web"?`)
	if refusal := outcome.Edits[1].Refusal; !strings.Contains(refusal, `did you mean "web"?`) {
		t.Errorf("the refusal is %q", refusal)
	}
	if len(outcome.Changed) > 0 {
		t.Errorf("%d keys have changed", len(outcome.Changed))
	}
}

func TestKindsOfANewerConsul(t *testing.T) {
	request := files(`Kind = "inline-certificate" Name = "c" PrivateKey = "secret"`, `Kind = "tcp-route" Name = "r"`)
	expectEdits(t, mustApply(t, emptyState("1.14.5"), request), "refused inline-certificate/c", "refused tcp-route/r")

	outcome := mustApply(t, emptyState("2.0.1"), request)
	expectEdits(t, outcome, "update inline-certificate/c", "create tcp-route/r")
	expectNote(t, outcome.Edits[0], "no effect on the plan")
	expectNote(t, outcome.Edits[1], "accepted")
	if outcome.After.Reader().Entry(api.InlineCertificate, "c") != nil {
		t.Error("the private key is in the state")
	}
}

func TestTheNodeOfAService(t *testing.T) {
	on := func(node string, request Request) Request {
		request.Node = node
		return request
	}
	first := mustApply(t, emptyState(""), on("n1", files(webService)))
	expectNote(t, first.Edits[0], `no service runs on the node "n1"`)
	expectEdits(t, mustApply(t, first.After, files(webService)), "unchanged service/web")
	expectNote(t, mustApply(t, first.After, files(`service { name = "api" }`)).Edits[0], `assumed to run on the node "n1"`)

	both := mustApply(t, first.After, on("n2", files(webService))).After
	_, err := Apply(context.Background(), both, files(webService))
	if want := `f1:1: the service ID "web" is on 2 nodes, such as n1, n2; pass --node`; fmt.Sprint(err) != want {
		t.Errorf("the error is %v, want %s", err, want)
	}
	left := mustApply(t, both, on("N1", Request{Deletes: []string{"service/web"}})).After.Reader().AllProxies()
	if len(left) != 1 || left[0].Node != "n2" {
		t.Errorf("the proxies left are %v, want the one on n2", left)
	}
}

func TestACentralEditReachesTheAgentsCopies(t *testing.T) {
	pinned := `service { name = "db" connect { sidecar_service { proxy { config { protocol = "tcp" } } } } }`
	before := mustApply(t, emptyState(""), files(globalProtocol("http"), webService, pinned)).After
	protocols := func(view state.View) []any {
		web := view.Reader().Proxies("web-sidecar-proxy")[0].Service.Proxy
		db := view.Reader().Proxies("db-sidecar-proxy")[0].Service.Proxy
		return []any{web.Config["protocol"], web.Upstreams[0].Config["protocol"], db.Config["protocol"]}
	}
	outcome := mustApply(t, before, files(globalProtocol("grpc")))
	if got, want := protocols(outcome.After), []any{"grpc", "grpc", "tcp"}; !reflect.DeepEqual(got, want) {
		t.Errorf("the protocols are %v, want %v", got, want)
	}
	if got, want := protocols(before), []any{"http", "http", "tcp"}; !reflect.DeepEqual(got, want) {
		t.Errorf("the protocols before have become %v", got)
	}
	expectNote(t, outcome.Edits[0], "1 proxy holds a value that this replaces")

	// A definition in the same request leaves nothing to guess.
	pinsOld := strings.Replace(webService, "proxy {", `proxy { config { protocol = "http" }`, 1)
	outcome = mustApply(t, before, files(globalProtocol("grpc"), pinsOld))
	expectEdits(t, outcome, "update proxy-defaults/global", "unchanged service/web")
	if got, want := protocols(outcome.After), []any{"http", "grpc", "tcp"}; !reflect.DeepEqual(got, want) {
		t.Errorf("the protocols are %v, want %v", got, want)
	}
	if notes := outcome.Edits[0].Notes; len(notes) > 0 {
		t.Errorf("the notes are %q", notes)
	}
}

func TestATransparentGatewayIsStuckOnAnOldConsul(t *testing.T) {
	before := mustApply(t, emptyState("1.14.5"), files(`service { name = "in" kind = "ingress-gateway" }`)).After
	outcome := mustApply(t, before, files(globalProtocol("http")+` Mode = "transparent"`))
	expectNote(t, outcome.Edits[0], "would stop updating the gateways")
	if config := outcome.After.Reader().Proxies("in")[0].Service.Proxy.Config; len(config) > 0 {
		t.Errorf("the gateway has inherited %v", config)
	}
}

func TestNotesOnWhatAWriteCosts(t *testing.T) {
	legacy := &api.ServiceIntentionsConfigEntry{
		Kind:    api.ServiceIntentions,
		Name:    "web",
		Sources: []*api.SourceIntention{{Name: "api", Action: api.IntentionActionAllow, LegacyID: "1"}},
	}
	before, _ := mustApply(t, emptyState("1.14.5"), files(webService)).After.With(state.Changes{Entries: []api.ConfigEntry{legacy}})
	for text, note := range map[string]string{
		`Kind = "service-intentions" Name = "web" Sources { Name = "api" Action = "allow" }`: "drops the IDs",
		`{"Kind": "proxy-defaults", "Config": {"list": [], "key": null}}`:                    "crashes",
		`service { name = "web" }`:                           "delete service/web-sidecar-proxy",
		`service { name = "new" connect { native = true } }`: "virtual IP 240.0.0.2",
		`service { name = "web" check { ttl = "1s" } }`:      "assumed to pass",
	} {
		expectNote(t, mustApply(t, before, files(text)).Edits[0], note)
	}
}

func BenchmarkApply(b *testing.B) {
	const services, upstreams, edited = 2000, 10, 500
	texts := []string{globalProtocol("http")}
	for i := range services {
		var blocks string
		for j := range upstreams {
			blocks += fmt.Sprintf(`upstreams { destination_name = "s%d" local_bind_port = %d } `, (i+j*j+1)%services, 9000+j)
		}
		texts = append(texts, fmt.Sprintf(`service { name = "s%d" port = 80 connect { sidecar_service { proxy { %s } } } }`, i, blocks))
	}
	before := mustApply(b, emptyState("1.14.5"), files(texts...)).After
	many := func(format string) (request Request) {
		for i := range edited {
			request.Files = append(request.Files, File{Name: fmt.Sprint(i), Text: fmt.Sprintf(format, i*services/edited)})
		}
		return request
	}
	for _, c := range []struct {
		name    string
		request Request
	}{
		{"one router", files(webRouter)},
		{"proxy-defaults", files(globalProtocol("grpc"))},
		{"500 service-defaults", many(`Kind = "service-defaults" Name = "s%d" Protocol = "grpc"`)},
		{"500 routers", many(`Kind = "service-router" Name = "s%d" Routes { Destination { Service = "s1" } }`)},
		{"500 services", many(strings.Replace(webService, `"web"`, `"s%d"`, 1))},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				mustApply(b, before, c.request)
			}
		})
	}
}
