package e2e

import (
	"strconv"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestDoctorReadsNFTablesAndFindsDNSThatIsSentToEnvoy(t *testing.T) {
	if !isolated(t, "nft") {
		return
	}
	m := startOnNode(t, false)
	m.Sidecar(onNode("db", h.TCPApp(t, "db")))
	p := newPod(t, 2)
	nft := func(script string) { p.Run(t, h.Command("nft", "-f", h.WriteFile(t, "rules.nft", script+"\n"))) }
	// Consul 2.1 writes one table for both families.
	nft(`table inet mesh {
		chain away { meta l4proto tcp redirect to :15001; }
		chain unused { meta l4proto tcp redirect to :9; }
		chain dns { ip daddr 127.0.0.1 udp dport 53 dnat ip to 127.0.0.1:8600; }
		chain out {
			meta skuid { 7, 101 } return
			ip daddr 127.0.0.1 return
			ip6 daddr ::1 return
			tcp dport { 22, 8000-8010 } return
			jump away
		}
		chain output {
			type nat hook output priority -100
			udp dport 53 jump dns
			meta l4proto tcp jump out
		}
	}`)
	options := h.EnvoyOptions{Host: p.Host, IP: p.ip, Prepare: asProxyUser(t)}
	web := m.Sidecar(h.Service{Name: "web", Proxy: "Mode: transparent", EnvoyOptions: options})
	doctor := func() outcome { return command(t, "doctor", "--consul-addr", m.HTTP, "--pid", strconv.Itoa(web.PID())) }
	h.Check(t, p.Ping(virtualIP(t, m, "db"), "db"))
	h.Check(t, doctor().is(0, "go to the port 15001", "only the sidecar has the exempt UID 101"))

	nft("flush chain inet mesh dns; add rule inet mesh dns udp dport 53 dnat ip to 127.0.0.1:8653")
	h.Check(t, doctor().is(1, "DNS queries to the port 8653", "Consul's own DNS port"))
	nft("flush chain inet mesh out; add rule inet mesh out meta skuid 102 return; add rule inet mesh out goto away")
	h.Check(t, doctor().is(1, "the rules exempt the UIDs [102]"))
	nft("flush chain inet mesh output")
	h.Check(t, doctor().is(1, "no rule redirects the app's connections"))
}
