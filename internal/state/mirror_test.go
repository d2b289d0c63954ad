package state

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"go.uber.org/goleak"
)

// quietConsul answers as a server of the given version does while nothing changes.
func quietConsul(version, self string) *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("index") {
			<-r.Context().Done()
			return
		}
		for name, value := range map[string]string{"Index": "5", "LastContact": "0", "Default-Acl-Policy": "deny"} {
			w.Header().Set("X-Consul-"+name, value)
		}
		answer := map[string]string{
			"/v1/health/service/consul": `[{"Node": {"Datacenter": "dc1"}, "Service": {"Service": "consul", "Meta": {"version": "` + version + `"}}}]`,
			"/v1/catalog/services":      `{"consul": [], "a": [], "b": []}`,
			"/v1/connect/ca/roots":      "{}",
			"/v1/status/leader":         `"leader"`,
			"/v1/agent/self":            self,
		}[r.URL.Path]
		if answer == "" {
			answer = "[]"
		}
		fmt.Fprint(w, answer)
	}))
}

func TestTheMirrorReadsANewerDefaultIntentionAndLeavesNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for _, c := range []struct {
		version, policy string
		want            bool
	}{{"1.17.3", "allow", false}, {"1.18.0", "allow", true}, {"2.0.1", "allow", true}, {"2.0.1", "deny", false}, {"2.0.1", "", false}} {
		consul, store := quietConsul(c.version, `{"DebugConfig": {"DefaultIntentionPolicy": "`+c.policy+`"}}`), NewStore()
		mirror, err := NewMirror(&api.Config{Address: consul.URL}, store, Options{Watches: 1, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- mirror.Run(ctx) }()
		select {
		case err := <-ended:
			t.Fatal(err)
		case <-store.Synced():
		}
		reader := store.View().Reader()
		reader.Remote("dc2", "a", true)
		store.Want(map[Key]int{reader.Keys()[0]: 1})
		for !store.View().Reader().Remote("dc2", "a", true).Answered {
			<-store.Changed()
		}
		if got := reader.Cluster().DefaultAllow; got != c.want {
			t.Errorf("Consul %s with the policy %q: default allow is %t", c.version, c.policy, got)
		}
		stop()
		if err := <-ended; err != nil {
			t.Error(err)
		}
		consul.Close()
	}
}

func TestOnlyAnAgentsOwnFailuresGetGrace(t *testing.T) {
	with := func(check api.HealthCheck) []*api.ServiceEntry {
		return []*api.ServiceEntry{{Node: &api.Node{Node: "n"}, Service: &api.AgentService{ID: "a"}, Checks: api.HealthChecks{&check}}}
	}
	start := time.Now()
	for check, want := range map[[3]string]bool{
		{"serfHealth", "", "Agent not live"}: true, {"c", "http", ""}: true, {"c", "alias", `Aliased check "c" failing: `}: true,
		{"c", "http", "503"}: false, {"c", "alias", `Aliased check "c" failing: 503`}: false, {"c", "ttl", ""}: false,
		{"c", "alias", `Aliased check "Service 'db' check" failing: HTTP GET http://a:1/: 200 OK Output: `}:                   true,
		{"c", "alias", `Aliased check "c" failing: HTTP GET http://a:1/: 503 Service Unavailable Output: HTTP GET b: 200 OK`}: false,
		{"c", "tcp", "TCP connect a:1: Success"}: true, {"c", "tcp", "dial tcp a:1: connect: connection refused"}: false,
		{"_node_maintenance", "maintenance", ""}: false, {"external", "", ""}: false,
	} {
		graced := func(g grace, at time.Duration) (grace, bool) {
			instances := with(api.HealthCheck{CheckID: check[0], Type: check[1], Output: check[2], Status: api.HealthCritical})
			next, _ := g.apply(instances, time.Minute, start.Add(at))
			return next, instances[0].Checks[0].Status == StatusGrace
		}
		_, neverHealthy := graced(nil, 0)
		healthy, _ := grace{}.apply(with(api.HealthCheck{Status: api.HealthPassing}), time.Minute, start)
		failing, atOnce := graced(healthy, 0)
		expired, afterwards := graced(failing, time.Minute)
		if _, again := graced(expired, 2*time.Minute); atOnce != want || neverHealthy || afterwards || again {
			t.Errorf("%q: grace at once %t, with no healthy past %t, after its end %t and %t", check, atOnce, neverHealthy, afterwards, again)
		}
	}
}

func TestARedirectDoesNotChooseTheExposedPath(t *testing.T) {
	var last []Probe
	for _, step := range [][2]string{
		{`Get "http://:9/admin": refused`, ""},
		{`Get "http://:21500/live": refused`, "/live"},
		{`Get "http://:21500/admin": timeout`, "/live"},
		{"", "/live"},
		{"HTTP GET http://:21500/ready: 404 Not Found Output: ", "/ready"},
	} {
		last = keepDialled(probes([]*api.HealthCheck{{CheckID: "c", ServiceID: "a", Type: "http", ExposedPort: 21500, Output: step[0]}}), last)
		if got := strings.TrimPrefix(last[0].Dialled, "http://:21500"); got != step[1] {
			t.Errorf("after %q the path is %q, want %q", step[0], got, step[1])
		}
	}
}
