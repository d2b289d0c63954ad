package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// nginxWithWorkers has a master that is root, and workers with the proxy's UID.
func nginxWithWorkers(t *testing.T, p pod, upstream string) *h.Process {
	shell(t, local, "mount --bind "+h.WriteFile(t, "passwd", fmt.Sprintf("root:x:0:0::/:\nweb:x:%d:0::/:\n", proxyUID))+" /etc/passwd")
	return p.Start(t, "nginx", h.Command("nginx", "-e", "stderr", "-c", h.WriteFile(t, "nginx.conf", `
		daemon off; user web root; pid /run/nginx.pid; error_log stderr; events {}
		http {
			access_log off; client_body_temp_path /run/1; proxy_temp_path /run/2; fastcgi_temp_path /run/3; uwsgi_temp_path /run/4; scgi_temp_path /run/5;
			server { listen 127.0.0.1:8081; location / { proxy_pass http://`+upstream+`; proxy_http_version 1.1; proxy_connect_timeout 1s; } }
		}`)))
}

func TestDoctorNamesWhatIsWrongInANetworkNamespace(t *testing.T) {
	if !isolated(t, "nginx", "pgrep") {
		return
	}
	m := startOnNode(t, false)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	m.Sidecar(onNode("api", h.HTTPApp(t, "api")))
	web := h.Service{Name: "web", App: &h.App{Port: 8080}, Proxy: "Mode: transparent, Expose: {Paths: [{Path: /health, ListenerPort: 21500, LocalPathPort: 9090}]}"}
	p, sidecar := transparentWeb(t, m, web)
	doctor := func(pid int) outcome {
		return command(t, "doctor", "--consul-addr", m.HTTP, "--pid", strconv.Itoa(pid))
	}
	toAPI := h.Request{Host: p.Host, Address: virtualIP(t, m, "api")}
	upstream, address := port(t)
	m.Sidecar(h.Service{Name: "cron", Upstreams: map[string]int{"web": upstream}, EnvoyOptions: h.EnvoyOptions{IP: nodeIP}})
	toWeb, health := h.Request{Address: address}, h.Request{Address: p.ip + ":21500", Path: "/health"}

	awaitStatus(t, toWeb, 503)
	awaitStatus(t, health, 503)
	h.Check(t, doctor(sidecar.PID()).is(1, "nothing listens on 127.0.0.1:8080, where the app should", "nothing listens on 127.0.0.1:9090"))
	h.ServeHTTP(t, "web", p.Listen(t, "127.0.0.1:8080"))
	h.ServeHTTP(t, "web", p.Listen(t, ":9090"))
	awaitApp(t, toWeb, "web")
	awaitApp(t, health, "web")
	h.Check(t, toAPI.Do().From("api"))
	rules := func() string { return p.Run(t, h.Command("iptables", "-t", "nat", "-S")) }
	before := rules()
	h.Check(t, doctor(sidecar.PID()).is(0, `is the proxy "web-sidecar-proxy"`, "only the sidecar has the exempt UID 101", "go to the port 15001",
		"is in order", "Next: xds status web-sidecar-proxy"))
	equal(t, "the rules afterwards", rules(), before)
	h.Check(t, ask(t, m, "explain", "web", "api").is(0, "dial "+strings.TrimSuffix(toAPI.Address, ":80")+", its virtual IP"))

	nginx := nginxWithWorkers(t, p, toAPI.Address)
	awaitStatus(t, h.Request{Host: p.Host, Address: "127.0.0.1:8081"}, 504)
	h.Check(t, doctor(nginx.PID()).is(1, `the exempt UID 101 is also that of "nginx"`, "another UID", "xds_egress_port", "connect it to xds directly"))
	newTerminal(t, local, "CONSUL_HTTP_ADDR="+m.HTTP).follow("troubleshooting.md#a-virtual-ip-hangs")
	h.Check(t, command(t, "doctor", "--consul-addr", h.Local(h.FreePort(t)), "--pid", strconv.Itoa(nginx.PID())).is(1, "unknown consul", `"nginx"`))

	shell(t, p.Host, "iptables -t nat -D CONSUL_PROXY_OUTPUT -m owner --uid-owner 101 -j RETURN",
		"iptables -t nat -I CONSUL_PROXY_OUTPUT -m owner --uid-owner 102 -j RETURN")
	h.Check(t, doctor(nginx.PID()).is(1, "the rules exempt the UIDs [102]", "-proxy-uid 101"))
	shell(t, p.Host, "iptables -t nat -F OUTPUT")
	h.Check(t, doctor(nginx.PID()).is(1, "no rule redirects the app's connections", "run consul connect redirect-traffic", "breaks calls"))
	const ofNomad = "_nomad-task-5f0c1a2e-0000-0000-0000-000000000000-group-web"
	web.ID = ofNomad
	m.RegisterService(web, sidecar.Port+1)
	h.Check(t, command(t, "doctor", "--consul-addr", m.HTTP, "--pid", strconv.Itoa(nginx.PID()), "--proxy-id", ofNomad+"-sidecar-proxy").
		is(1, "a proxy block with transparent_proxy"))
	h.Check(t, doctor(1<<22).is(2, "there is no process"))
}
