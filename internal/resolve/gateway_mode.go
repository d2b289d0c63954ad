package resolve

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// This file is the callers' side of mesh gateways.

// callerGatewayMode returns the mode that a caller's own settings give to an upstream, strongest first. The agent
// copies central modes into a registration, so a mode that equals the central one is not the registration's own.
func callerGatewayMode(
	p *registered, upstream api.Upstream, overridden, byDefault api.MeshGatewayMode,
) api.MeshGatewayMode {
	central := p.consul.gatewayModeOf(p.identity)
	own := p.spec.MeshGateway.Mode
	for _, u := range p.spec.Upstreams {
		if u.CentrallyConfigured && u.DestinationName == wildcard && own == central {
			own = u.MeshGateway.Mode
		}
	}
	return cmp.Or(upstream.MeshGateway.Mode, overridden, own, byDefault, central)
}

// centralGatewayModes returns the modes that a caller's UpstreamConfig gives to one service, and to all.
func centralGatewayModes(
	caller *api.ServiceConfigEntry, service mesh.ServiceID,
) (overridden, byDefault api.MeshGatewayMode) {
	config := orZero(caller.UpstreamConfig)
	for _, override := range config.Overrides {
		if overrides(override, service) {
			overridden = cmp.Or(overridden, override.MeshGateway.Mode)
		}
	}
	return overridden, orZero(config.Defaults).MeshGateway.Mode
}

// routeAcross returns how a call gets to another datacenter or a peer. It reports false for a call that must not be
// made, since it could go around a gateway or to the wrong instances.
func routeAcross(c *consul, to mesh.ServiceID, config upstreamConfig, problems *mesh.Problems) (_ mesh.Via, ok bool) {
	if to.IsLocal() || c.serviceDefaults(to).ExternalSNI != "" {
		return mesh.Directly, true
	}
	subject := aboutRemoteUpstream(to)
	written := config.gatewayMode
	switch {
	case to.Peer != "":
	case config.onGateway:
		written = c.gatewayModeOf(to)
		if own := config.gatewayMode; own != written && own != c.proxyDefaults.MeshGateway.Mode {
			problems.Report(mesh.IngressModeIgnored, subject,
				fmt.Sprintf("the ingress gateway's own mesh gateway mode %q is ignored, as in Consul", own),
				"set the mode in that service's service-defaults, or in proxy-defaults")
		}
	default:
		written = cmp.Or(written, c.gatewayModeOf(to))
	}
	via := mesh.Directly
	switch mode := api.MeshGatewayMode(strings.ToLower(strings.TrimSpace(string(written)))); mode {
	case api.MeshGatewayModeDefault, api.MeshGatewayModeNone:
	case api.MeshGatewayModeLocal:
		via = mesh.ViaLocalGateway
	case api.MeshGatewayModeRemote:
		if to.Peer == "" {
			via = mesh.ViaRemoteGateway
		}
	default:
		problems.Report(mesh.UnusableValue, subject,
			fmt.Sprintf("its mesh gateway mode %q is not known, so its calls fail", written),
			"use none, local or remote")
		return via, false
	}
	if config.tag != "" && (via != mesh.Directly || to.Peer != "") {
		problems.Report(mesh.TagBehindGateway, subject,
			"xds_tag cannot select instances behind a mesh gateway, so its calls fail",
			"use a resolver's subset instead")
		return via, false
	}
	if via != mesh.Directly && to.Peer == "" {
		problems.Add(hiddenDatacenterProblems(c, to.Datacenter)...)
	}
	return via, true
}

func aboutRemoteUpstream(to mesh.ServiceID) mesh.Subject {
	subject := mesh.AboutUpstream.Of(to)
	if to.Datacenter != "" {
		return subject.Worded("%s in datacenter %q", subject, to.Datacenter)
	}
	return subject
}

// hiddenDatacenterProblems reports a datacenter in which our own token reads nothing, so that all its services seem to
// be down.
func hiddenDatacenterProblems(c *consul, datacenter string) (problems mesh.Problems) {
	if state.Derive(c.state, func(r *state.Reader) bool { return r.Site(datacenter).Value.Hidden }) {
		problems.Add(needsConsul(mesh.DatacenterHidden, mesh.AboutDatacenter.Named(datacenter),
			"the token of xds may read nothing there, so calls to it fail",
			"give xds a global token, since a local one is anonymous in other datacenters"))
	}
	return problems
}

// ejectingAll lets Envoy eject all of a peer's gateways, for a target that has a failover. They stay passing in the
// catalog when the service behind them is down, so nothing else would start it. Consul does so without a failover too,
// where five failed calls then cost half a minute of all others.
func ejectingAll(configured *mesh.OutlierDetection) *mesh.OutlierDetection {
	detection := orZero(configured)
	detection.MaxEjectionPercent = cmp.Or(detection.MaxEjectionPercent, new(uint32(100)))
	return &detection
}
