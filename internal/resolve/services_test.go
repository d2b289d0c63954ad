package resolve

import (
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

func TestALinkedServiceTakesARememberedVirtualIPForGood(t *testing.T) {
	const ip = "240.0.0.1"
	store := state.NewStore()
	register := func(service *api.AgentService) {
		service.ID = service.Service
		store.SetInstances(service.Service, []*api.ServiceEntry{{Node: &api.Node{Node: "node"}, Service: service}})
	}
	register(&api.AgentService{Service: "former"})
	register(&api.AgentService{
		Kind:            api.ServiceKindConnectProxy,
		Service:         "former-proxy",
		Proxy:           &api.AgentServiceConnectProxyConfig{DestinationServiceName: "former"},
		TaggedAddresses: map[string]api.ServiceAddress{"consul-virtual": {Address: ip}},
	})
	store.SetInstances("former-proxy", nil)
	register(&api.AgentService{
		Kind:            api.ServiceKindTerminatingGateway,
		Service:         "a",
		TaggedAddresses: map[string]api.ServiceAddress{"consul-virtual:taker": {Address: ip}},
	})
	register(&api.AgentService{Kind: api.ServiceKindTerminatingGateway, Service: "b"})
	// The links of b come later, and have no addresses.
	store.SetEntries(map[string][]api.ConfigEntry{api.TerminatingGateway: {
		&api.TerminatingGatewayConfigEntry{Name: "a", Services: []api.LinkedService{{Name: "taker"}}},
		&api.TerminatingGatewayConfigEntry{Name: "b", Services: []api.LinkedService{{Name: "former"}, {Name: "taker"}}},
	}})

	got := meshServices(newConsul(store.View().Reader())).sorted()
	if len(got) != 2 || got[0].VirtualIP.IsValid() || got[1].VirtualIP.String() != ip {
		t.Errorf("got %+v, want only taker at %s", got, ip)
	}
}
