package catalog

import (
	"testing"

	"github.com/hashicorp/consul/api"
)

func TestProxiesAreStreamedOnlyFromConsul115On(t *testing.T) {
	running := func(version string) *api.ServiceEntry {
		return &api.ServiceEntry{Service: &api.AgentService{Meta: map[string]string{"version": version}}}
	}
	plain := []*api.ServiceEntry{{Service: &api.AgentService{}}}
	mixed := []*api.ServiceEntry{plain[0], {Service: &api.AgentService{Kind: api.ServiceKindConnectProxy}}}
	for version, want := range map[string]bool{"1.14.11": false, "": false, "1.15.0": true, "2.0.1": true} {
		m := Mirror{versions: &serverVersions{}}
		m.versions.record([]*api.ServiceEntry{running("1.21.0"), running(version)})
		if m.mayStream(mixed) != want || m.mayStream(nil) != want || !m.mayStream(plain) {
			t.Errorf("with a server of version %q, proxies and unknown names should be streamed: %t, "+
				"and plain ones always", version, want)
		}
	}
}
