package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

func writeWithConsul(t *testing.T, m *h.Mesh, file string) {
	t.Helper()
	runIn(t, "", []string{"CONSUL_HTTP_ADDR=" + m.HTTP, "CONSUL_HTTP_TOKEN=" + m.Token}, "consul", "config", "write", file)
}

func TestThePlanOfTheDocsComesTrue(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	for _, name := range []string{"api", "api-next"} {
		m.Write(`{Kind: service-defaults, Name: %s, Protocol: http}`, name)
		m.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name)})
	}
	m.Intend("api", "web allow")
	m.Intend("api-next", "web deny")
	call := h.Request{Address: caller(t, m, "web", "api")}
	awaitApp(t, call, "api")

	text := documented(t, "plan.md", "api-splitter.hcl")
	file := h.WriteFile(t, "api-splitter.hcl", text)
	printed := strings.TrimPrefix(blocksOf(t, "plan.md#planning-a-change")[1].Text, "$ xds plan api-splitter.hcl\n")
	inFolder := func(args ...string) string {
		return runIn(t, filepath.Dir(file), []string{"XDS_ADMIN=" + m.XDS.Admin, "XDS_TOKEN=" + m.Token}, "sh",
			append([]string{"-c", `"$0" plan "$@" < api-splitter.hcl; echo "exit $?"`, binary}, args...)...)
	}
	equal(t, "the plan", inFolder("api-splitter.hcl"), printed+"exit 1\n")
	equal(t, "the plan of the folder", inFolder("."), printed+"exit 1\n")
	equal(t, "the plan of the standard input", strings.Contains(inFolder("-"), "standard input:1"), true)
	h.Check(t, os.WriteFile(file, []byte("\uFEFF"+strings.NewReplacer("\n", "\r\n", "Kind", "kind", "Weight", "WEIGHT").Replace(text)), 0o600))
	_, rest, _ := strings.Cut(printed, "CALL")
	equal(t, "the plan of the file as Notepad saves it", strings.HasSuffix(inFolder("api-splitter.hcl"), rest+"exit 1\n"), true)
	h.Check(t, command(t, "plan", file, "--admin", m.XDS.Admin).is(2, "lacks operator:read"))

	entries, _, err := m.Client.ConfigEntries().List("service-splitter", nil)
	h.Check(t, err)
	equal(t, "splitters after the plans", len(entries), 0)
	writeWithConsul(t, m, h.WriteFile(t, "clean.hcl", text))
	awaitStatus(t, call, 403)
	awaitAnswer(t, m, "plan "+file, 0, "unchanged service-splitter/api", "No call, Problem or proxy would change")
	h.Check(t, ask(t, m, "plan", "--delete", "Service-Splitter/api").is(0, "starts web api until then", `10% 0% "api-next"`))
}

func TestAPlanNamesMistakesAndRefusalsAndHidesSecrets(t *testing.T) {
	m := startPlain(t)
	m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api")})
	file := func(name, text string) string { return h.WriteFile(t, name, text) }
	router := file("a-router.hcl", "Kind = \"service-router\"\nName = \"api\"\n")
	defaults := file("defaults.json", `{"Kind": "service-defaults", "Name": "api", "Protocol": "http"}`)
	h.Check(t, ask(t, m, "plan", router).is(1, "Consul would refuse service-router/api", "1 edit would be refused"))
	p := plan(t, m, router, defaults)
	equal(t, "the order in which Consul takes both", fmt.Sprint(p.Result, " ", p.Edits[0].Kind, " ", p.Edits[1].Kind), "ok service-defaults service-router")

	for path, want := range map[string]string{
		file("typo.hcl", "Kind = \"service-defaults\"\nName = \"api\"\nProtocl = \"http\"\n"): `typo.hcl:3:`,
		file("comma.json", "{\n\"Kind\": \"service-defaults\"\n\"Name\": \"api\"}"):           "comma.json:3:",
		file("wide.hcl", "\xff\xfeK\x00"):                                                     "wide.hcl:1: this is not UTF-8",
		file("\x1b[2J.hcl", "="):                                                              `\x1b[2J.hcl:1:`,
		t.TempDir():                                                                           "holds no .hcl or .json file",
		"/dev/zero":                                                                           "over 8 MiB",
		"missing.hcl":                                                                         "no such file",
	} {
		h.Check(t, ask(t, m, "plan", path).is(2, want))
	}
	h.Check(t, ask(t, m, "plan").is(2, "name a file"))
	h.Check(t, ask(t, m, "plan", "--delete", "api").is(2, "KIND/NAME"))

	own := h.NewCertificate(t, "app.test")
	override := fmt.Sprintf(`{"name": "local_app", "transport_socket": {"name": "tls", "typed_config": {
		"@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", "common_tls_context": {"tls_certificates": [
		{"certificate_chain": {"inline_string": %q}, "private_key": {"inline_string": %q}}]}}}}`, own.CertPEM, own.KeyPEM)
	withKey := file("key.json", fmt.Sprintf(`{"Kind": "proxy-defaults", "Name": "global", "Config": {"envoy_local_cluster_json": %q, "protocl": 1}}`, override))
	for _, flag := range []string{"--all", "--json"} {
		o := ask(t, m, "plan", "--diff", flag, withKey)
		h.Check(t, o.is(1, "+transport_socket:", "[redacted]", "protocl"))
		equal(t, "a key is shown", strings.Contains(o.stdout, "PRIVATE KEY"), false)
	}
}

func TestAPlanFollowsAPreparedQuery(t *testing.T) {
	m := startPlain(t)
	m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	_, _, err := m.Client.PreparedQuery().Create(&api.PreparedQueryDefinition{Name: "reads", Service: api.ServiceQuery{Service: "db"}}, nil)
	h.Check(t, err)
	queryPort, query := port(t)
	m.Sidecar(h.Service{Name: "web", Proxy: fmt.Sprintf(`Upstreams: [{DestinationType: prepared_query, DestinationName: reads, LocalBindPort: %d}]`, queryPort)})
	awaitPing(t, local, query, "db")
	// The query's last answer still names the instance.
	h.Check(t, ask(t, m, "plan", "--delete", "service/db").is(1, "deregistered"))
	deny := h.WriteFile(t, "deny.hcl", `Kind = "service-intentions", Name = "db", Sources = [{ Name = "*", Action = "deny" }]`)
	awaitAnswer(t, m, "plan "+deny, 0, "stops web reads", `the intention from "*" to "db" denies the call`)
	writeWithConsul(t, m, deny)
	awaitClosed(t, local, query, "db")
}

func TestAPlanKnowsWhetherTheMeshsTLSSettingsOverlap(t *testing.T) {
	m := startPlain(t)
	m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	dbPort, db := port(t)
	m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"db": dbPort}})
	awaitPing(t, local, db, "db")
	const ciphers = `CipherSuites = ["TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"]`
	const otherCiphers = `CipherSuites = ["TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"]`
	// They fail and work in turn, so that each shows in the traffic.
	for i, sides := range [][2]string{
		{`TLSMinVersion = "TLSv1_3"`, `TLSMaxVersion = "TLSv1_2"`},
		{`TLSMinVersion = "TLSv1_3"`, ``},
		{ciphers, otherCiphers},
		{ciphers, otherCiphers + `, TLSMaxVersion = "TLSv1_3"`},
	} {
		file := h.WriteFile(t, "mesh.hcl", fmt.Sprintf(`Kind = "mesh", TLS { Incoming { %s }, Outgoing { %s } }`, sides[0], sides[1]))
		if i%2 == 1 {
			awaitAnswer(t, m, "plan "+file, 0, "starts web db")
			writeWithConsul(t, m, file)
			awaitPing(t, local, db, "db")
			continue
		}
		awaitAnswer(t, m, "plan "+file, 1, "stops web db")
		writeWithConsul(t, m, file)
		awaitClosed(t, local, db, "db")
		awaitAnswer(t, m, "explain web db", 1, "no version or no cipher suite in common")
	}
}

// TestPlansForeseeRealTraffic makes random edits under real Envoys, and holds each plan to the calls and connections.
func TestPlansForeseeRealTraffic(t *testing.T) {
	m := startPlain(t)
	for _, name := range []string{"api", "next"} {
		m.Write(`{Kind: service-defaults, Name: %s, Protocol: http}`, name)
		m.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name)})
	}
	for _, name := range []string{"db", "spare"} {
		m.Sidecar(h.Service{Name: name, App: h.TCPApp(t, "db")})
	}
	ports := map[string]int{"api": h.FreePort(t), "db": h.FreePort(t)}
	m.Sidecar(h.Service{Name: "web", Upstreams: ports})
	db := h.Local(ports["db"])
	edits := [][]string{
		{
			`Kind = "service-intentions", Name = "api", Sources = [{ Name = "web", Action = "deny" }]`,
			`Kind = "service-intentions", Name = "api", Sources = [{ Name = "*", Action = "allow" }]`,
			`Kind = "service-intentions", Name = "api", Sources = [{ Name = "web", Permissions = [{ Action = "deny", HTTP { PathPrefix = "/admin" } }] }]`,
		},
		{
			`Kind = "service-intentions", Name = "next", Sources = [{ Name = "web", Permissions = [{ Action = "deny", HTTP { Methods = ["POST"] } }] }]`,
			`Kind = "service-intentions", Name = "next", Sources = [{ Name = "web", Action = "allow" }]`,
		},
		{
			`Kind = "service-router", Name = "api", Routes = [{ Match { HTTP { PathPrefix = "/admin" } }, Destination { Service = "next" } }]`,
			`Kind = "service-router", Name = "api", Routes = [{ Match { HTTP { PathRegex = "/v[0-9]+" } }, Destination { Service = "next" } }]`,
			`Kind = "service-router", Name = "api"`,
		},
		{
			`Kind = "service-intentions", Name = "db", Sources = [{ Name = "web", Action = "deny" }]`,
			`Kind = "service-intentions", Name = "db", Sources = [{ Name = "web", Action = "allow" }, { Name = "cron", Action = "deny" }]`,
		},
		{
			`Kind = "service-defaults", Name = "db", MaxInboundConnections = 50`,
			`Kind = "service-defaults", Name = "db"`,
		},
		{
			`Kind = "service-resolver", Name = "db", Redirect { Service = "spare" }`,
			`Kind = "service-resolver", Name = "db", Redirect { Service = "nowhere" }`,
			`Kind = "service-resolver", Name = "db"`,
		},
	}
	// answers holds who answers each request, or "" if it fails.
	answers := func() map[string]string {
		found := map[string]string{"TCP": ""}
		if local.Ping(db, "db") == nil {
			found["TCP"] = "db"
		}
		for _, method := range []string{"GET", "POST"} {
			for _, path := range []string{"/", "/admin", "/v0"} {
				found[method+" "+path] = h.Request{Address: h.Local(ports["api"]), Method: method, Path: path}.Do().Seen.App
			}
		}
		return found
	}
	awaitPing(t, local, db, "db")
	awaitApp(t, h.Request{Address: h.Local(ports["api"])}, "api")

	random := rand.New(rand.NewPCG(5, 0))
	seen := map[string]int{}
	for range 32 {
		group := edits[random.IntN(len(edits))]
		text := group[random.IntN(len(group))]
		file := h.WriteFile(t, "edit.hcl", text)
		before, configured := answers(), observe(t, m)
		var held *h.Conn
		if before["TCP"] != "" {
			held = hold(t, local, db)
			h.Check(t, held.Ping("db"))
		}
		p := plan(t, m, file)
		// The held connection passes web's listener for db, and the sidecar that the resolver led to.
		end := "db"
		if strings.Contains(configured.Resources["web-sidecar-proxy listener db:"+db], "spare.") {
			end = "spare"
		}
		foreseen := p.forWeb(end)
		writeWithConsul(t, m, file)
		h.Eventually(t, "what was planned for "+text, func() error {
			m.SyncProxies()
			if err := sameLines(p.differences(configured), configured.differences(observe(t, m))); err != nil {
				return err
			}
			if !strings.Contains(ask(t, m, "plan", file).stdout, "unchanged") || strings.Contains(h.Get(m.XDS.Admin, "/v1/status").Body, "pending") {
				return fmt.Errorf("the edit has yet to arrive")
			}
			done := trafficChanges(before, answers())
			if held != nil && held.Ping("db") != nil {
				done = append(done, "db drains")
			}
			slices.Sort(done)
			return sameLines(slices.DeleteFunc(slices.Clone(foreseen), func(line string) bool { return held == nil && line == "db drains" }), slices.Compact(done))
		})
		for _, line := range foreseen {
			seen[line]++
		}
	}
	for _, line := range []string{"api stops", "api starts", "api shifts", "db stops", "db starts", "db drains"} {
		equal(t, fmt.Sprintf("some plan foresaw %q, among %v", line, seen), seen[line] > 0, true)
	}
}

// forWeb sums up what a plan says of the calls to api and db, and of a connection to db that ends at a service.
func (p planned) forWeb(end string) (lines []string) {
	changes := false
	for _, call := range p.Calls {
		if call.Source == "web" && call.Destination != "next" && (call.Change == "stops" || call.Change == "starts") {
			lines = append(lines, call.Destination+" "+call.Change)
			changes = changes || call.Destination == "api"
		}
	}
	// Requests that fail show nobody.
	for _, shift := range p.Shifts {
		if shift.Service == "api" && !changes {
			lines = append(lines, "api shifts")
		}
	}
	for _, proxy := range p.Proxies {
		concernsIt := func(drain string) bool {
			return proxy.ID == end+"-sidecar-proxy" && (strings.Contains(drain, "public_listener") || strings.Contains(drain, `"web"`)) ||
				proxy.ID == "web-sidecar-proxy" && strings.Contains(drain, `"db:`)
		}
		if slices.ContainsFunc(proxy.Drains, concernsIt) {
			lines = append(lines, "db drains")
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

func trafficChanges(before, after map[string]string) (lines []string) {
	shifts := false
	for request, was := range before {
		service := "api"
		if request == "TCP" {
			service = "db"
		}
		switch is := after[request]; {
		case was != "" && is == "":
			lines = append(lines, service+" stops")
		case was == "" && is != "":
			lines = append(lines, service+" starts")
		case was != is:
			shifts = true
		}
	}
	if shifts && !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "api") }) {
		lines = append(lines, "api shifts")
	}
	return lines
}
