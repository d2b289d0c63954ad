package state

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"

	"github.com/xds/xds/internal/heaptest"
)

func TestADepartedServiceLeavesNoRow(t *testing.T) {
	entries := map[string]api.ConfigEntry{
		api.ServiceDefaults:    &api.ServiceConfigEntry{Name: "API"},
		api.ServiceResolver:    &api.ServiceResolverConfigEntry{Name: "API", Redirect: &api.ServiceResolverRedirect{Service: "db"}},
		api.ServiceSplitter:    &api.ServiceSplitterConfigEntry{Name: "api", Splits: []api.ServiceSplit{{Service: "db"}}},
		api.ServiceIntentions:  &api.ServiceIntentionsConfigEntry{Name: "api", Sources: []*api.SourceIntention{{Name: "Web"}}},
		api.TerminatingGateway: &api.TerminatingGatewayConfigEntry{Name: "out", Services: []api.LinkedService{{Name: "api"}}},
	}
	rapid.Check(t, func(t *rapid.T) {
		s := NewStore()
		app := &api.ServiceEntry{Node: &api.Node{Node: "node"}, Service: &api.AgentService{ID: "api", Service: "api"}}
		s.SetInstances("api", []*api.ServiceEntry{app})
		s.SetInstances("api-proxy", sidecarRows("api", "240.0.0.1", 1))
		for kind, entry := range entries {
			s.SetEntries(map[string][]api.ConfigEntry{kind: {entry}})
		}
		parts := []string{
			"api", "api-proxy",
			api.ServiceDefaults, api.ServiceResolver, api.ServiceSplitter, api.ServiceIntentions, api.TerminatingGateway,
		}
		for _, part := range rapid.Permutation(parts).Draw(t, "order") {
			if entries[part] == nil {
				s.SetInstances(part, nil)
			} else {
				s.SetEntries(map[string][]api.ConfigEntry{part: nil})
			}
		}
		for table := range schema().Tables {
			// The history has one row, which names no service.
			if left, _ := s.db.Txn(false).First(table, byID); left != nil && table != tableHistory {
				t.Errorf("the table %s still has %+v", table, left)
			}
		}
	})
}

func TestAllRightsShareOneListOfNames(t *testing.T) {
	s := NewStore()
	s.SetInstances("api-proxy", sidecarRows("api", "240.0.0.1", 1))
	s.Want(map[Key]int{{topic: topicRemoteName, scope: "dc2", name: "db"}: 1})
	first := s.Names()
	// Neither changes a name.
	s.SetInstances("api-proxy", sidecarRows("api", "240.0.0.2", 2))
	s.Want(map[Key]int{{topic: topicRemoteName, scope: "dc2", name: "db"}: 1})
	second := s.Names()
	for _, datacenter := range []string{"", "dc2"} {
		if &first[datacenter][0] != &second[datacenter][0] {
			t.Errorf("the names of the datacenter %q were copied", datacenter)
		}
	}
	s.Want(map[Key]int{{topic: topicRemoteName, scope: "dc2", name: "db"}: -2})
	if got := s.Names(); len(got) != 1 {
		t.Errorf("with nothing wanted of dc2, the names are %v", got)
	}
}

// Nothing makes a sidecar's name say which service it stands for.
func TestSidecarsUnderOneNameCostNoMoreEach(t *testing.T) {
	perSidecar := func(count int) float64 {
		var sidecars []*api.ServiceEntry
		for i := range count {
			sidecars = append(sidecars, sidecarRows(fmt.Sprint("service", i), fmt.Sprintf("240.0.%d.%d", i/250, i%250+1), 1)...)
		}
		s := NewStore()
		allocated := heaptest.Allocated(func() { s.SetInstances("sidecar", sidecars) })
		if got := s.View().Reader().InstancesFor("sidecar", "Service7"); len(got) != 1 || got[0].Service.ID != "service7-proxy" {
			t.Errorf("%d instances stand for service7", len(got))
		}
		return allocated / float64(count)
	}
	small := perSidecar(100)
	large := perSidecar(1000)
	if large > 1.5*small {
		t.Errorf("a sidecar costs %.0f bytes among 100, and %.0f among 1,000", small, large)
	}
}
