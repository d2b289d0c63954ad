package e2e

import (
	"errors"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// A streamed view of this Consul misses a write that falls into its start, about once in a hundred times under load.
func TestAnOldConsulsHealthIsNeverStreamed(t *testing.T) {
	f := startFront(t, h.ConsulOptions{})
	plainService(t, f.Consul, "shop", "first", "Address: 127.0.0.1")
	_, call := gateway(t, f.Mesh, "delta", "--services", "shop.service.consul")
	awaitApps(t, call("shop"), "first")
	plainService(t, f.Consul, "shop", "second", "Address: 127.0.0.1")
	awaitApps(t, call("shop"), "first", "second")
	equal(t, "streamed answers", f.streamed.Load(), 0)
}

// A streamed answer does not say that ACLs have cut it short.
func TestANewerConsulsHealthIsStreamedAndOutlivesALostRight(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{ACL: true})
	policy := newServerPolicy(t, consul)
	plainService(t, consul, "shop", "first", "Address: 127.0.0.1")
	f := newPosingFront(t, consul, pose{version: "1.16.0", streams: true}, "--consul-token-file", policy.tokenFile, "--consul-wait", "1s")
	_, call := gateway(t, f.Mesh, "delta", "--services", "shop.service.consul", "--token", h.RootToken)
	h.Eventually(t, "a streamed answer", func() error {
		if f.streamed.Load() == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	awaitApps(t, call("shop"), "first")
	underLoad(t, func() error { return call("shop").Do().Is(200) }, func() {
		policy.set(h.ReadPolicy + ` service "shop" { policy = "deny" }`)
		plainService(t, consul, "shop", "second", "Address: 127.0.0.1")
		awaitReadiness(t, f.XDS, 503)
		policy.set(h.ReadPolicy)
		awaitApps(t, call("shop"), "first", "second")
	})
}
