package catalog

import (
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

func TestOnlyAnAgentsOwnFailuresGetGrace(t *testing.T) {
	with := func(check api.HealthCheck) []*api.ServiceEntry {
		return []*api.ServiceEntry{{
			Node:    &api.Node{Node: "n"},
			Service: &api.AgentService{ID: "a"},
			Checks:  api.HealthChecks{&check},
		}}
	}
	const aliasOf = `Aliased check "c" failing: `
	start := time.Now()
	for _, c := range []struct {
		id, kind, output string
		want             bool
	}{
		{"serfHealth", "", "Agent not live", true},
		{"c", "http", "", true},
		{"c", "http", "503", false},
		{"c", "alias", aliasOf, true},
		{"c", "alias", aliasOf + "503", false},
		{"c", "alias", `Aliased check "Service 'db' check" failing: HTTP GET http://a:1/: 200 OK Output: `, true},
		{"c", "alias", aliasOf + "HTTP GET http://a:1/: 503 Service Unavailable Output: HTTP GET b: 200 OK", false},
		{"c", "ttl", "", false},
		{"c", "tcp", "TCP connect a:1: Success", true},
		{"c", "tcp", "dial tcp a:1: connect: connection refused", false},
		{"_node_maintenance", "maintenance", "", false},
		{"external", "", "", false},
	} {
		graced := func(g gracePeriods, at time.Duration) (gracePeriods, bool) {
			instances := with(api.HealthCheck{
				CheckID: c.id,
				Type:    c.kind,
				Output:  c.output,
				Status:  api.HealthCritical,
			})
			next, _ := g.apply(instances, time.Minute, start.Add(at))
			return next, instances[0].Checks[0].Status == state.StatusGrace
		}
		_, neverHealthy := graced(nil, 0)
		healthy, _ := gracePeriods{}.apply(with(api.HealthCheck{Status: api.HealthPassing}), time.Minute, start)
		failing, atOnce := graced(healthy, 0)
		expired, afterwards := graced(failing, time.Minute)
		_, again := graced(expired, 2*time.Minute)
		if atOnce != c.want || neverHealthy || afterwards || again {
			t.Errorf("%+v: grace at once %t, with no healthy past %t, after its end %t and %t",
				c, atOnce, neverHealthy, afterwards, again)
		}
	}
}
