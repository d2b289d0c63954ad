package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// awaitLines waits until a log has so many lines of JSON, and returns them.
func awaitLines(t *testing.T, path string, count int) (lines []map[string]any) {
	t.Helper()
	h.Eventually(t, fmt.Sprint(count, " lines in the log"), func() error {
		text, err := os.ReadFile(path)
		lines = nil
		for line := range bytes.Lines(text) {
			var fields map[string]any
			err = cmp.Or(err, json.Unmarshal(line, &fields))
			lines = append(lines, fields)
		}
		if len(lines) != count {
			return fmt.Errorf("it has %s", text)
		}
		return err
	})
	return lines
}

func TestTheDenialLogHasDenialsAloneAndTheirIntentions(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	dir := t.TempDir()
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {xds_denial_log: {path: %s/denied}}}`, dir)
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	m.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [
		{Action: deny, HTTP: {PathPrefix: /admin}}, {Action: allow, HTTP: {Methods: [GET]}}]}]}`)
	m.Intend("*", "cron deny")
	m.Intend("db", "web allow")
	api := m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api"), Proxy: fmt.Sprintf(`Config: {xds_access_logs: {path: %s/all, json_format: {code: "%%RESPONSE_CODE%%"}}}`, dir)})
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	call := func(name, request string, status int) {
		conn, _, err := dialMesh(h.Local(api.Port), leafOf(t, m.Consul, name))
		h.Check(t, err)
		defer conn.Close()
		h.Check(t, conn.Do(parseCall("", request)).Is(status))
	}
	call("web", "GET /", 200)
	call("web", "GET /?status=403", 403)
	h.Check(t, pingAs(h.Local(db.Port), "db", leafOf(t, m.Consul, "web")))
	call("web", `GET /admin/"x?access_token=secret`, 403)
	call("web", "POST /", 403)
	call("web", "GET //admin", 403)
	call("cron", "GET /", 403)
	call("app", "GET /", 403)
	h.Check(t, h.Closed(pingAs(h.Local(db.Port), "db", leafOf(t, m.Consul, "cron"))))

	var got []string
	for _, line := range awaitLines(t, dir+"/denied", 6) {
		got = append(got, fmt.Sprint(path.Base(line["caller"].(string)), " ", line["destination"], " ", line["method"], " ", line["path"], ": ", line["intention"]))
	}
	slices.Sort(got)
	equal(t, "the log", strings.Join(got, "\n"), `app api GET /: default
cron api GET /: cron => *
cron db <nil> <nil>: cron => *
web api GET //admin: web => api, ambiguous path
web api GET /admin/"x: web => api, permission 1
web api POST /: web => api`)
	equal(t, "the first of all requests", fmt.Sprint(awaitLines(t, dir+"/all", 7)[0]), "map[code:200]")
	equal(t, "the denials that Envoy counts", api.Stat(`rbac\.denied$`), 5)
	caller(t, m, "cron", "api")
	awaitAnswer(t, m, "explain cron api", 1, "logs the denial to "+dir)
	caller(t, m, "web", "api")
	awaitAnswer(t, m, "explain web api", 0, "logs the call to "+dir+"/all")
}

func TestALogThatCannotBeOpenedCostsOnlyItself(t *testing.T) {
	m := startPlain(t)
	dir := t.TempDir()
	m.Intend("db", "cron deny")
	p := h.FreePort(t)
	config := fmt.Sprintf(`Config: {xds_denial_log: {path: %s/absent/denied}, xds_access_logs: {path: %[1]s/all}}`, dir)
	db := m.Proxy(m.RegisterService(h.Service{Name: "db", App: h.TCPApp(t, "db"), Proxy: config}, p), h.EnvoyOptions{})
	db.MayReject = true
	m.XDS.AwaitProblem("rejected", "without its denial log:")
	web := leafOf(t, m.Consul, "web")
	h.Eventually(t, "a call", func() error { return pingAs(h.Local(p), "db", web) })
	h.Check(t, h.Closed(pingAs(h.Local(p), "db", leafOf(t, m.Consul, "cron"))))
	caller(t, m, "web", "db")
	awaitAnswer(t, m, "explain web db", 0, "logs the call to "+dir+"/all")
}
