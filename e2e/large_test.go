package e2e

import (
	"flag"
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

var large = flag.Bool("large", false, "run the tests with very large catalogs, as make test-all does")

func TestAWildcardGivesMoreServicesThanAnEnvoyMayNameByItself(t *testing.T) {
	if !*large {
		t.Skip("this test takes a minute; make test-all runs it")
	}
	need(t)
	const services, batch = 10_050, 50
	consul := h.StartConsul(t, h.ConsulOptions{})
	app := h.HTTPApp(t, "any")
	consul.Catalog(`{Node: far, Address: 127.0.0.1}`)
	for first := 0; first < services; first += batch {
		var operations api.TxnOps
		for i := first; i < first+batch; i++ {
			service := api.AgentService{ID: fmt.Sprint("s", i), Service: fmt.Sprint("s", i), Port: app.Port}
			operations = append(operations, &api.TxnOp{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: "far", Service: service}})
		}
		written, _, _, err := consul.Client.Txn().Txn(operations, nil)
		h.Check(t, err)
		equal(t, "the services are written", written, true)
	}
	m := consul.WithXDS(binary)
	_, address := ownEnvoy(t, m, "routes.yaml", "delta", "", "services: [api.virtual.consul, shop.service.consul]", `services: ["s*.service.consul"]`,
		"shop.service.consul", fmt.Sprint("s", services-1, ".service.consul"))
	awaitApp(t, h.Request{Address: address}, "any")

	m.XDS.Restart()
	awaitMetric(t, m.XDS, `xds_streams{state="serving"}`, 1)
	awaitAnswer(t, m, "status", 0, "synced synced")
	equal(t, "streams refused", m.XDS.Metric("xds_streams_refused_total"), 0)
}
