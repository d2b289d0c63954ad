package catalog

import (
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
)

func TestHealthIsStreamedOnlyFromConsul116OnAndNotAfterARestore(t *testing.T) {
	running := func(version string) *api.ServiceEntry {
		return &api.ServiceEntry{Service: &api.AgentService{Meta: map[string]string{"version": version}}}
	}
	for version, want := range map[string]bool{"1.14.11": false, "": false, "1.15.4": false, "1.16.0": true, "2.0.1": true} {
		m := Mirror{versions: &serverVersions{}}
		m.versions.record([]*api.ServiceEntry{running("1.21.0"), running(version)})
		if got := m.mayStream(); got != want {
			t.Errorf("with a server of version %q, health is streamed: %t, want %t", version, got, want)
		}
		m.restoredAt.Store(new(time.Now()))
		if m.mayStream() {
			t.Errorf("with a server of version %q, health is streamed after a restore", version)
		}
	}
}
