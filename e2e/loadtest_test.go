package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestLoadtestMeasuresAnyServerAndLeavesConsulAsItWas(t *testing.T) {
	cert, key := h.NewCertificate(t, "xds.test").Files(t)
	_, secure := port(t)
	m := start(t, h.ConsulOptions{ACL: true}, "--listen", "tls://"+secure, "--tls-cert", cert, "--tls-key", key)
	m.Catalog(`{Node: xds-load-mine, Address: 127.0.0.1, Service: {Service: xds-load-mine}}`)
	state := func() string {
		nodes, _, nodesErr := m.Client.Catalog().Nodes(nil)
		services, _, servicesErr := m.Client.Catalog().Services(nil)
		tokens, _, tokensErr := m.Client.ACL().TokenList(nil)
		return fmt.Sprint(len(nodes), services, len(tokens), nodesErr, servicesErr, tokensErr)
	}
	before := state()
	common := []string{"loadtest", "--consul-addr", m.HTTP, "--consul-token", m.Token, "--proxies", "20", "--upstreams", "3", "--services", "4", "--json"}
	for name, args := range map[string][]string{
		"one at a time":        {"--server", m.XDS.GRPC, "--changes", "5", "--tokens", "--repeat-node"},
		"churn over TLS":       {"--server", secure, "--ca-file", cert, "--tls-server-name", "xds.test", "--protocol", "sotw", "--changes", "60", "--rate", "200"},
		"against Consul's own": {"--server", m.GRPC, "--changes", "2"},
	} {
		var report struct {
			Proxies int
			Change  struct{ First, Median, Last float64 } `json:"median_change_ms"`
		}
		h.Check(t, json.Unmarshal([]byte(local.Run(t, h.Command(binary, append(common, args...)...))), &report))
		if c := report.Change; report.Proxies != 20 || c.First <= 0 || c.First > c.Median || c.Median > c.Last {
			t.Errorf("%s: got %+v", name, report)
		}
		equal(t, "Consul after the run "+name, state(), before)
	}

	interrupted := runXDS(t, nil, append(common, "--server", m.XDS.GRPC, "--changes", "1000", "--tokens")...)
	interrupted.AwaitOutput(t, "making 1000 changes")
	interrupted.Signal(os.Interrupt)
	equal(t, "the exit code after Ctrl-C", interrupted.ExitCode(t), 1)
	equal(t, "Consul after Ctrl-C", state(), before)

	// A server that mirrors another Consul never has these proxies.
	other := h.StartMesh(t, binary, h.ConsulOptions{})
	failed := runXDS(t, nil, append(common, "--server", other.XDS.GRPC, "--timeout", "200ms")...)
	equal(t, "the exit code with no configuration", failed.ExitCode(t), 1)
	failed.AwaitOutput(t, "only 0 of 20 proxies have their first configuration")
	equal(t, "Consul after a failure", state(), before)
}
