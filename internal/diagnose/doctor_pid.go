package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/netns"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/state"
)

// CheckProcess looks at the network namespace of a process. ProxyID, if set, stands in for the one in Envoy's bootstrap.
func (d *Doctor) CheckProcess(ctx context.Context, pid int, proxyID string) error {
	ns, err := netns.Inspect(ctx, pid)
	if err != nil {
		return err
	}
	steps := &d.report.Steps
	sidecars := those(ns.Processes, func(p netns.Process) bool { return p.Envoy && !p.Own })
	if ns.Redirect.Port != 0 {
		// An app can be an Envoy too. The sidecar is the one to which the rules lead.
		if owners := those(ns.Processes, func(p netns.Process) bool { return slices.Contains(p.Ports, ns.Redirect.Port) }); len(owners) > 0 {
			sidecars = owners
		}
	}
	if len(sidecars) == 0 {
		steps.add("sidecar", Broken, "start the sidecar, or name a process beside it", "no sidecar runs in the network namespace of process %d", pid)
		return nil
	}
	if i := slices.IndexFunc(sidecars, func(p netns.Process) bool { return p.PID == pid || proxyID != "" && p.NodeID == proxyID }); i >= 0 {
		sidecars = sidecars[i : i+1]
	}
	for i, sidecar := range sidecars {
		sidecars[i].NodeID = cmp.Or(proxyID, sidecar.NodeID)
		steps.add("sidecar", OK, "", "%s is the proxy %q", sidecar, sidecars[i].NodeID)
	}
	var configs []mesh.Proxy
	d.withMirror(ctx, Unknown, func(ctx context.Context) {
		for _, sidecar := range sidecars {
			if config, ok := d.configOf(ctx, ns, sidecar); ok {
				configs = append(configs, config)
			}
		}
	})
	d.checkRedirect(ns, configs)
	if ns.Redirect.Port != 0 {
		d.checkUIDs(ns, sidecars[0], configs)
	}
	for _, config := range configs {
		d.checkPorts(ns, config)
	}
	return nil
}

// configOf tells proxies with one ID apart by the address that they have in the namespace.
func (d *Doctor) configOf(ctx context.Context, ns netns.Namespace, sidecar netns.Process) (config mesh.Proxy, found bool) {
	var known []string
	err := d.store.Read(ctx, func(r *state.Reader) {
		found, known = false, nil
		for _, registration := range r.AllProxies() {
			known = append(known, registration.Service.ID)
		}
		for _, registration := range r.Proxies(sidecar.NodeID) {
			candidate, _, ok := nodes.ProxyOf(registration).Key().Resolve(r)
			if listeners := listenersOf(candidate); ok && (!found || len(listeners) > 0 && ns.Listens(listeners[0].Address)) {
				config, found = candidate, true
			}
		}
	})
	if err != nil || !found {
		d.report.Steps.add("ports", Unknown, "name the proxy with --proxy-id", "the catalog has no proxy %q%s", sidecar.NodeID, suggestion(sidecar.NodeID, known))
	}
	return config, found && err == nil
}

func (d *Doctor) checkRedirect(ns netns.Namespace, configs []mesh.Proxy) {
	const name = "redirect"
	steps, port := &d.report.Steps, ns.Redirect.Port
	var transparent []mesh.Listener
	for _, config := range configs {
		if listener, ok := transparentListener(config); ok {
			transparent = append(transparent, listener)
		}
	}
	switch {
	case ns.RulesErr != nil:
		steps.add(name, Unknown, "run as root, with iptables installed", "the rules could not be read: %v", ns.RulesErr)
	case port == 0 && len(transparent) > 0:
		steps.add(name, Broken, "run consul connect redirect-traffic in the namespace, or give the Nomad job a transparent_proxy block",
			"the proxy is in transparent mode, but no rule redirects the app's connections, so calls to virtual IPs hang")
	case port == 0:
		steps.add(name, OK, "", "there are no rules, so the app reaches the mesh only through upstream ports")
	case len(transparent) > 0 && transparent[0].Address.IP.Port() != port:
		steps.add(name, Broken, "make OutboundListenerPort and the rules' port agree",
			"the rules lead to the port %d, but the proxy listens on %s", port, transparent[0].Address)
	case !slices.ContainsFunc(ns.Processes, func(p netns.Process) bool { return slices.Contains(p.Ports, port) }):
		steps.add(name, Broken, "set the proxy's mode to transparent, and check it with xds status", "the rules lead to the port %d, on which nothing listens", port)
	default:
		steps.add(name, OK, "", "outbound connections go to the port %d", port)
	}
}

func (d *Doctor) checkUIDs(ns netns.Namespace, sidecar netns.Process, configs []mesh.Proxy) {
	const name = "uid"
	steps := &d.report.Steps
	if !slices.Contains(ns.Redirect.ExemptUIDs, sidecar.UID) {
		steps.add(name, Broken, fmt.Sprintf("write the rules with -proxy-uid %d, or in Nomad with transparent_proxy { uid = \"%[1]d\" }", sidecar.UID),
			"the rules exempt the UIDs %v, but %s runs as %d, so its own connections are redirected back to it", ns.Redirect.ExemptUIDs, sidecar, sidecar.UID)
		return
	}
	var sharing []string
	for _, p := range ns.Processes {
		// What started the sidecar makes no calls, and an Envoy with a stream of its own needs no redirect.
		if p.UID == sidecar.UID && p.PID != sidecar.PID && !p.Own && !ns.IsAncestor(p, sidecar) {
			sharing = append(sharing, p.String())
		}
	}
	const clash = "the exempt UID %d is also that of %s, so its calls skip the sidecar and virtual IPs hang"
	switch {
	case len(sharing) == 0:
		steps.add(name, OK, "", "only the sidecar has the exempt UID %d", sidecar.UID)
	case len(configs) > 0 && slices.ContainsFunc(configs[0].Upstreams, func(u mesh.Upstream) bool { return u.Host != "" }):
		steps.add(name, Warning, "make sure that it calls through xds_egress_port", clash, sidecar.UID, few(sharing))
	default:
		steps.add(name, Broken, strings.Join([]string{
			"one of: run the app as another UID",
			"set xds_egress_port in the proxy's config, and send the app's HTTP calls there",
			"if the app is an Envoy, connect it to xds directly (xds bootstrap --identity)",
		}, "; or "), clash, sidecar.UID, few(sharing))
	}
}

func (d *Doctor) checkPorts(ns netns.Namespace, config mesh.Proxy) {
	check := func(what string, address mesh.Address, fix string) {
		switch {
		case !ns.Has(address):
			d.report.Steps.add("ports", Warning, "", "%s is at %s, outside this namespace, and was not checked", what, address)
		case ns.Listens(address):
			d.report.Steps.add("ports", OK, "", "%s listens on %s", what, address)
		default:
			d.report.Steps.add("ports", Broken, fix, "nothing listens on %s, where %s should%s", address, what, appPorts(ns))
		}
	}
	if app := appOf(config); !app.IsZero() {
		check("the app", app, `start the app there, or correct local_service_port; in Nomad give the service the app's port as a number`)
	}
	for _, cluster := range config.Clusters {
		if cluster.Static != nil {
			check("the app's exposed path", *cluster.Static, "correct local_path_port, or start the app there")
		}
	}
	for _, l := range listenersOf(config) {
		if l.Inbound {
			check("the proxy's listener "+l.Name, l.Address, "see why with xds status")
		}
	}
}

func appPorts(ns netns.Namespace) string {
	var ports []string
	for _, p := range ns.Processes {
		if !p.Envoy && len(p.Ports) > 0 {
			ports = append(ports, fmt.Sprintf("%s listens on %v", p, p.Ports))
		}
	}
	return strings.TrimSuffix("; "+few(ports), "; ")
}
