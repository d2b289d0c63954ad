package e2e

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	h "github.com/xds/xds/e2e/harness"
)

var screenshot = flag.String("screenshot", "", "file for a picture of the web page, as in the README")

// startShop runs a mesh around "web", whose calls fare in every way.
func startShop(t *testing.T) *h.Mesh {
	m := start(t, h.ConsulOptions{ACL: true})
	m.Write(`{Kind: service-defaults, Name: orders, Protocol: http}`)
	m.Write(`{Kind: ingress-gateway, Name: ingress, Listeners: [{Port: %d, Services: [{Name: web}]}]}`, h.FreePort(t))
	m.Ingress("ingress", "")
	upstreams := map[string]int{}
	for _, name := range []string{"api", "billing", "orders", "search"} {
		upstreams[name] = h.FreePort(t)
	}
	m.Sidecar(h.Service{Name: "web", App: h.TCPApp(t, "web"), Upstreams: upstreams})
	m.Sidecar(h.Service{Name: "mobile", App: h.TCPApp(t, "mobile"), Upstreams: map[string]int{"web": h.FreePort(t)}})
	m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api"), Proxy: "Config: {protocl: tcp}"})
	m.Sidecar(h.Service{Name: "billing", App: h.TCPApp(t, "billing")})
	m.Sidecar(h.Service{Name: "orders", App: h.HTTPApp(t, "orders")})
	m.RegisterService(h.Service{Name: "search"}, h.FreePort(t))
	h.Check(t, m.Client.Agent().EnableServiceMaintenance("search-sidecar-proxy", ""))
	m.Intend("web", "ingress allow", "mobile allow")
	m.Intend("api", "web allow")
	m.Intend("search", "web allow")
	m.Write(`{Kind: service-intentions, Name: orders, Sources: [{Name: web, Permissions: [
		{Action: deny, HTTP: {PathPrefix: /admin}}, {Action: allow, HTTP: {PathPrefix: /}}]}]}`)
	return m
}

func TestThePageFollowsTheMeshAndWorksByKeyboard(t *testing.T) {
	need(t, "chromium")
	m := startShop(t)
	b := openPage(t, m)
	b.see("#login", "operator:read")
	b.tabTo("token")
	b.press(m.Token + kb.Enter)

	// The overview counts, and has what is wrong before the rest.
	b.see("#proxies-tile", "Proxies 7", "6 serving", "1 absent")
	b.see("#calls-tile", "Calls 6", "1 failing", "1 denied", "1 partly allowed", "3 working")
	b.see("#problems", `did you mean "protocol"?`)
	b.expect(labelsOf("#calls .call"), "web to search: fails,web to billing: denied")
	b.expect(allOf(".list")+".map(list => list.id)", "calls,problems,services")

	// A service stands between its callers and what it calls.
	b.tabTo("web")
	b.press(kb.Enter)
	b.await(labelsOf("#callees .call"), "web to search: fails,web to billing: denied,web to orders: some pass,web to api: works")
	b.expect(focusedName, "web")
	b.expect(labelsOf("#callers .call"), "ingress to web: works,mobile to web: works")
	b.expect(greenIn("#callees .call .badge"), "web to api: works")
	b.expect(allOf("#callers, .centre, #callees")+`.map(part => part.getBoundingClientRect())
		.every((box, i, all) => i === 0 || all[i - 1].right <= box.left + 1)`, "true")
	b.see("#instances", "healthy", "node-1")
	b.see("#proxies", "serving web-sidecar-proxy")
	b.see("#intentions", "ingress web allow", "web orders permissions", "/admin", "Other calls are denied")

	// One request that passes does not make a call green whose other requests fail.
	b.tabTo("web to orders: some pass")
	b.press(kb.Enter)
	b.see("#explanation", "web → orders", "Only some requests pass")
	b.expect(greenIn(".verdict"), "")

	b.tabTo("web to billing: denied")
	b.press(kb.Enter)
	b.see("#explanation", "This call fails", "the default denies")
	b.see("#explanation .fix", "consul ", "billing")
	equal(t, "the dark background", b.scheme("dark"), "rgb(13, 17, 23)")
	equal(t, "the light background", b.scheme("light"), "rgb(246, 248, 250)")
	if *screenshot != "" {
		b.takePicture(*screenshot)
	}

	// The call moves down the list, and keeps the focus.
	m.Intend("billing", "web allow")
	b.await(focusedName, "web to billing: works")
	b.see("#explanation", "Nothing in the mesh stands in the way")

	b.do(chromedp.Reload())
	b.see("#explanation", "web → billing", "Nothing in the mesh stands in the way")
	b.visit("service", "name", "api")
	b.see("#problems", `did you mean "protocol"?`)

	const markup = `<img src=x onerror=alert(1)>`
	m.Bootstrapped("--proxy-id", markup, "--token", m.Token)
	b.visit("proxies")
	b.follow("#proxies", markup)
	b.see("#state", "waiting", markup)
	b.expect(allOf("img")+".length", "0")
	b.expect(`performance.getEntriesByType("resource").filter(r => !r.name.startsWith(location.origin)).length`, "0")

	b.visit("calls")
	b.await(greenIn(".badge"), "web to api: works")
	m.XDS.Kill()
	b.see("#notices p", "may be out of date")
	b.see("#calls", "works web api")
	b.expect(greenIn(".badge"), "")
}

// takePicture saves the view down to the end of its explanation.
func (b browser) takePicture(file string) {
	bottom, err := chromedp.Run(b.ctx, chromedp.Evaluate[float64](firstOf("#explanation")+".getBoundingClientRect().bottom + scrollY"))
	h.Check(b.t, err)
	b.do(chromedp.EmulateViewport(1280, int64(bottom)+14))
	b.value("scrollTo(0, 0)")
	picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	h.Check(b.t, err)
	h.Check(b.t, os.WriteFile(file, picture, 0o644))
}

func TestThePageShowsAProxyAndKeepsWhatIsOpen(t *testing.T) {
	need(t, "chromium")
	m := startPlain(t)
	addInstance := func(n int, health string) {
		m.Catalog(`{Node: far, Address: 127.0.0.1, Check: {Name: c%[1]d, ServiceID: api-%[1]d, Status: %[2]s}, Service: {Kind: connect-proxy,
			ID: api-%[1]d, Service: api-proxy, Port: %[1]d, Proxy: {DestinationServiceName: api}}}`, n, health)
	}
	for n := range 30 {
		addInstance(100+n, "passing")
	}
	upstream, dial := port(t)
	service := h.Service{Name: "web", App: h.TCPApp(t, "web"), Upstreams: map[string]int{"api": upstream}}
	web := m.Sidecar(service)

	b := openPage(t, m)
	b.visit("service", "name", "web")
	b.follow("#proxies", web.ID)
	b.see("#state", "serving", "in sync", "Service web", "Node node-1", "Certificate expires in ")
	b.see("#listeners", "public_listener", h.Local(web.Port), dial)
	b.see("#upstreams", "api "+dial)
	b.see("#clusters", "local_app", h.Local(service.App.Port), "30 of 30 healthy")

	const endpoints = "details .endpoints"
	b.click("#clusters summary")
	b.see(endpoints, "127.0.0.1:129")
	b.value(firstOf(endpoints) + ".scrollTop = 60")
	addInstance(130, "passing")
	b.see(endpoints, "127.0.0.1:130")
	b.expect(firstOf(endpoints)+".scrollTop", "60")

	// Envoy cannot take an address that is in use.
	web.MayReject = true
	service.Upstreams["cache"] = service.App.Port
	m.RegisterService(service, web.Port)
	b.see("#rejections", "listeners rejected", "Address already in use")
	b.see("#state", "rejecting")
	b.expect(firstOf(endpoints)+".scrollTop", "60")
	b.visit("")
	b.see("#proxies", "Proxies that are wrong 1", web.ID)

	b.visit("proxy", "id", "api-100", "node", "far")
	b.see("#state", "absent", "not connected")
	b.see("#listeners", "that it would get")
	b.see("#clusters", "not known here")
}

func TestThePageShowsMeshGatewaysAndPeers(t *testing.T) {
	need(t, "chromium")
	m := startPlain(t)
	const markup = `<img src=x>`
	m.Catalog(`{Node: edge, Address: 127.0.0.1, Service: {Kind: mesh-gateway, ID: border, Service: border, Port: 1},
		Check: {Name: %q, ServiceID: border, Status: critical}}`, markup)
	m.RegisterService(h.Service{Name: "web", Proxy: "Upstreams: [{DestinationName: api, DestinationPeer: east, LocalBindPort: 9001}]"}, h.FreePort(t))

	b := openPage(t, m)
	b.see("#gateways", "Unhealthy mesh gateways 1")
	b.follow("nav", "Peers")
	b.see("#gateways", "unhealthy border edge", fmt.Sprintf("it fails %q", markup))
	b.expect(allOf("img")+".length", "0")
	b.visit("service", "name", "web")
	b.await(labelsOf("#callees .call"), "web to api.virtual.east.peer.consul: fails")
	b.see("#callees .remote", "peer east")
	b.follow("#callees", "api.virtual.east.peer.consul")
	b.see("#instances", "in the peer east")
}
