package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/netns"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/state"
)

// namespaceFixes differ by who set the namespace up.
type namespaceFixes struct {
	noRedirect string
	// wrongUID is a format for the sidecar's UID.
	wrongUID string
	noApp    string
}

var (
	fixesByHand = namespaceFixes{
		noRedirect: "run consul connect redirect-traffic in the namespace",
		wrongUID:   "write the rules with -proxy-uid %d",
		noApp:      "start the app there, or correct local_service_port",
	}
	fixesInNomad = namespaceFixes{
		noRedirect: "give the job's sidecar_service a proxy block with transparent_proxy {}",
		wrongUID:   `write transparent_proxy { uid = "%d" } in the job`,
		noApp:      "start the app there, or give the job's service the app's port as a number",
	}
)

// CheckProcess looks at the network namespace of a process. ProxyID, if set, stands in for the one in Envoy's
// bootstrap.
func (d *Doctor) CheckProcess(ctx context.Context, pid int, proxyID string) error {
	d.ofProcess = true
	ns, err := netns.Inspect(ctx, pid)
	if err != nil {
		return err
	}
	sidecars := findSidecars(ns, pid, proxyID)
	if len(sidecars) == 0 {
		step := brokenStep(stepSidecar, "no sidecar runs in the network namespace of process %d", pid)
		d.steps.add(step.withFix("start the sidecar, or name a process beside it"))
		return nil
	}
	for i := range sidecars {
		sidecars[i].NodeID = cmp.Or(proxyID, sidecars[i].NodeID)
		d.steps.add(okStep(stepSidecar, "%s is the proxy %q", sidecars[i], sidecars[i].NodeID))
	}
	d.proxyID = sidecars[0].NodeID
	fixes := fixesByHand
	if allocationOf(d.proxyID, nil) != nil {
		fixes = fixesInNomad
	}
	var configs []mesh.Proxy
	d.withMirror(ctx, Unknown, func(ctx context.Context) { configs = d.resolveSidecars(ctx, ns, sidecars) })
	d.steps.add(checkRedirect(ns, configs, fixes))
	d.steps.add(checkDNSRedirect(ns)...)
	if ns.Redirect.Port != 0 {
		d.steps.add(checkUIDs(ns, sidecars[0], configs, fixes))
	}
	for _, config := range configs {
		d.steps.add(checkPorts(ns, config, fixes)...)
	}
	return nil
}

// findSidecars returns the sidecars of a namespace, or only the one that pid or proxyID names.
func findSidecars(ns netns.Namespace, pid int, proxyID string) []netns.Process {
	sidecars := filter(ns.Processes, func(process netns.Process) bool { return process.Envoy && !process.Own })
	if ns.Redirect.Port != 0 {
		// An app can be an Envoy too. The sidecar is the one to which the rules lead.
		redirectedTo := processesOnPort(ns, ns.Redirect.Port)
		if len(redirectedTo) > 0 {
			sidecars = redirectedTo
		}
	}
	for _, sidecar := range sidecars {
		hasProxyID := proxyID != "" && sidecar.NodeID == proxyID
		if sidecar.PID == pid || hasProxyID {
			return []netns.Process{sidecar}
		}
	}
	return sidecars
}

func processesOnPort(ns netns.Namespace, port uint16) []netns.Process {
	return filter(ns.Processes, func(process netns.Process) bool { return slices.Contains(process.Ports, port) })
}

// resolveSidecars returns the configuration of each sidecar that the catalog has, and records a step for each other.
func (d *Doctor) resolveSidecars(ctx context.Context, ns netns.Namespace, sidecars []netns.Process) []mesh.Proxy {
	var configs []mesh.Proxy
	for _, sidecar := range sidecars {
		var config mesh.Proxy
		var found bool
		var knownIDs []string
		err := d.store.Read(ctx, func(r *state.Reader) {
			knownIDs = proxyIDs(r)
			config, found = resolveSidecar(r, ns, sidecar.NodeID)
		})
		if err == nil && found {
			configs = append(configs, config)
			continue
		}
		suggestion := didYouMean(sidecar.NodeID, knownIDs)
		step := unknownStep(stepPorts, "the catalog has no proxy %q%s", sidecar.NodeID, suggestion)
		d.steps.add(step.withFix("name the proxy with --proxy-id"))
	}
	return configs
}

func proxyIDs(r *state.Reader) []string {
	var ids []string
	for _, registration := range r.AllProxies() {
		ids = append(ids, registration.Service.ID)
	}
	return ids
}

// resolveSidecar returns the configuration of the proxy with an ID. If several nodes have that ID, it prefers a proxy
// whose first listener is open in the namespace.
func resolveSidecar(r *state.Reader, ns netns.Namespace, id string) (config mesh.Proxy, found bool) {
	for _, registration := range r.Proxies(id) {
		candidate, _, ok := nodes.ProxyOf(registration).Key().Resolve(r)
		if !ok {
			continue
		}
		listeners := sortedListeners(candidate)
		listensHere := len(listeners) > 0 && ns.Listens(listeners[0].Address)
		if !found || listensHere {
			config = candidate
			found = true
		}
	}
	return config, found
}

// checkRedirect judges whether the redirect rules and the proxy's mode agree.
func checkRedirect(ns netns.Namespace, configs []mesh.Proxy, fixes namespaceFixes) Step {
	port := ns.Redirect.Port
	outbound, isTransparent := firstTransparentListener(configs)
	switch {
	case ns.RulesErr != nil:
		return unknownStep(stepRedirect, "the rules could not be read: %v", ns.RulesErr).
			withFix("run as root, with iptables or nft installed")
	case port == 0 && isTransparent:
		const text = "the proxy is in transparent mode, but no rule redirects the app's connections, " +
			"so calls to virtual IPs hang"
		fix := fixes.noRedirect
		if ns.NFTablesErr != nil {
			fix += "; from Consul 2.1 the rules are in nftables, which could not be read: install nft"
		}
		return brokenStep(stepRedirect, text).withFix(fix)
	case port == 0:
		return okStep(stepRedirect, "there are no rules, so the app reaches the mesh only through upstream ports")
	case isTransparent && outbound.Address.IP.Port() != port:
		const text = "the rules lead to the port %d, but the proxy listens on %s"
		return brokenStep(stepRedirect, text, port, outbound.Address).
			withFix("make OutboundListenerPort and the rules' port agree")
	case len(processesOnPort(ns, port)) == 0:
		return brokenStep(stepRedirect, "the rules lead to the port %d, on which nothing listens", port).
			withFix("set the proxy's mode to transparent, and check it with xds status")
	}
	return okStep(stepRedirect, "outbound connections go to the port %d", port)
}

// checkDNSRedirect finds the apps that depend on the DNS listeners of Consul 2.1's sidecars. Nothing in Consul says
// which do.
func checkDNSRedirect(ns netns.Namespace) (steps Steps) {
	const (
		virtualNamesPort = 8653
		recursorsPort    = 8654
	)
	for _, port := range ns.Redirect.DNSPorts {
		if port == virtualNamesPort || port == recursorsPort {
			const text = "the rules send DNS queries to the port %d, on which only a sidecar that Consul serves answers"
			steps.add(brokenStep(stepRedirect, text, port).
				withFix("send them to Consul's own DNS port, or leave this service out of --only, with --fallback"))
		}
	}
	return steps
}

func firstTransparentListener(configs []mesh.Proxy) (mesh.Listener, bool) {
	for _, config := range configs {
		if listener, ok := transparentListener(config); ok {
			return listener, true
		}
	}
	return mesh.Listener{}, false
}

// checkUIDs judges whether the rules exempt the sidecar's connections, and no app's.
func checkUIDs(ns netns.Namespace, sidecar netns.Process, configs []mesh.Proxy, fixes namespaceFixes) Step {
	if !slices.Contains(ns.Redirect.ExemptUIDs, sidecar.UID) {
		const text = "the rules exempt the UIDs %v, but %s runs as %d, so its own connections are redirected back to it"
		return brokenStep(stepUID, text, ns.Redirect.ExemptUIDs, sidecar, sidecar.UID).
			withFix(fmt.Sprintf(fixes.wrongUID, sidecar.UID))
	}
	apps := appsSharingUID(ns, sidecar)
	if len(apps) == 0 {
		return okStep(stepUID, "only the sidecar has the exempt UID %d", sidecar.UID)
	}
	const text = "the exempt UID %d is also that of %s, so its calls skip the sidecar and virtual IPs hang"
	if len(configs) > 0 && hasEgressPort(configs[0]) {
		return warningStep(stepUID, text, sidecar.UID, summarize(apps)).
			withFix("make sure that it calls through xds_egress_port")
	}
	const fix = "one of: run the app as another UID; " +
		"or set xds_egress_port in the proxy's config, and send the app's HTTP calls there; " +
		"or if the app is an Envoy, connect it to xds directly (xds bootstrap --identity)"
	return brokenStep(stepUID, text, sidecar.UID, summarize(apps)).withFix(fix)
}

// appsSharingUID names the processes that have the sidecar's UID, and whose calls need the redirect.
func appsSharingUID(ns netns.Namespace, sidecar netns.Process) []string {
	var apps []string
	for _, process := range ns.Processes {
		if process.UID != sidecar.UID || process.PID == sidecar.PID {
			continue
		}
		// An Envoy with a stream of its own needs no redirect, and what started the sidecar makes no calls.
		if !process.Own && !ns.IsAncestor(process, sidecar) {
			apps = append(apps, process.String())
		}
	}
	return apps
}

// hasEgressPort reports whether a sidecar has xds_egress_port, the only listener on which it picks upstreams by Host.
func hasEgressPort(config mesh.Proxy) bool {
	return slices.ContainsFunc(config.Upstreams, func(upstream mesh.Upstream) bool { return upstream.Host != "" })
}

// checkPorts judges whether the app and the proxy's inbound listeners are where the configuration says.
func checkPorts(ns netns.Namespace, config mesh.Proxy, fixes namespaceFixes) Steps {
	var steps Steps
	app := appAddress(config)
	if !app.IsZero() {
		steps.add(checkPort(ns, "the app", app, fixes.noApp))
	}
	for _, cluster := range config.Clusters {
		if cluster.Static != nil {
			const fix = "correct local_path_port, or start the app there"
			steps.add(checkPort(ns, "the app's exposed path", *cluster.Static, fix))
		}
	}
	for _, listener := range sortedListeners(config) {
		if listener.Inbound {
			steps.add(checkPort(ns, "the proxy's listener "+listener.Name, listener.Address, "see why with xds status"))
		}
	}
	return steps
}

// checkPort judges whether something listens on an address. Owner names what should.
func checkPort(ns netns.Namespace, owner string, address mesh.Address, fix string) Step {
	switch {
	case !ns.Has(address):
		return warningStep(stepPorts, "%s is at %s, outside this namespace, and was not checked", owner, address)
	case ns.Listens(address):
		return okStep(stepPorts, "%s listens on %s", owner, address)
	}
	return brokenStep(stepPorts, "nothing listens on %s, where %s should%s", address, owner, describeAppPorts(ns)).
		withFix(fix)
}

// describeAppPorts returns the end of a sentence that lists the ports of all but Envoys, or "" if there are none.
func describeAppPorts(ns netns.Namespace) string {
	var apps []string
	for _, process := range ns.Processes {
		if !process.Envoy && len(process.Ports) > 0 {
			apps = append(apps, fmt.Sprintf("%s listens on %v", process, process.Ports))
		}
	}
	if len(apps) == 0 {
		return ""
	}
	return "; " + summarize(apps)
}
