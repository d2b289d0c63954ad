package e2e

import (
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestOfSeveralPortsTheDefaultOneIsUsed(t *testing.T) {
	need(t)
	t.Parallel()
	unused := h.FreePort(t)
	newer := layer{instance: func(service object) {
		service["Ports"] = []object{{"Name": "admin", "Port": unused}, {"Name": "main", "Port": service["Port"], "Default": true}}
		service["Port"] = 0
	}}
	f := newPosingFront(t, newer.over(t, h.StartConsul(t, h.ConsulOptions{})), pose{version: "1.22.0"})
	f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	awaitPing(t, local, caller(t, f.Mesh, "web", "db"), "db")
	awaitAnswer(t, f.Mesh, "explain web db", 0)

	f.Register("{Name: legacy, Address: 127.0.0.1, Port: %d}", h.TCPApp(t, "legacy").Port)
	f.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: legacy}]}`)
	f.Register("{Kind: terminating-gateway, Name: egress, Address: 127.0.0.1, Port: %d}", h.FreePort(t))
	f.Proxy("egress", h.EnvoyOptions{BootstrapArgs: []string{"-gateway", "terminating"}}).AwaitReady()
	awaitPing(t, local, caller(t, f.Mesh, "cron", "legacy"), "legacy")
}
