package e2e

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// peer has one cluster dial another. Each gives the other a name.
func peer(t testing.TB, dialler, acceptor *h.Consul, acceptorName, diallerName string) {
	t.Helper()
	h.Eventually(t, "the peering to be established", func() error {
		request := api.PeeringGenerateTokenRequest{PeerName: diallerName}
		token, _, err := acceptor.Client.Peerings().GenerateToken(t.Context(), request, nil)
		if err != nil {
			return err
		}
		establish := api.PeeringEstablishRequest{PeerName: acceptorName, PeeringToken: token.PeeringToken}
		_, _, err = dialler.Client.Peerings().Establish(t.Context(), establish, nil)
		return err
	})
	awaitPeering(t, dialler, acceptorName, api.PeeringStateActive)
}

func awaitPeering(t testing.TB, consul *h.Consul, name string, want api.PeeringState) {
	t.Helper()
	h.Eventually(t, fmt.Sprintf("the peering %s to be %s", name, want), func() error {
		peering, _, err := consul.Client.Peerings().Read(t.Context(), name, nil)
		if err == nil && (peering == nil || peering.State != want) {
			return fmt.Errorf("it is %+v", peering)
		}
		return err
	})
}
