package resolve

import (
	"cmp"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// A hostname may resolve only where its terminating gateway runs. So until our own lookup has answered, Envoy gets the
// name. Otherwise it gets addresses, since only those can carry the metadata by which a deny closes one connection.

// linkedDNS returns the endpoints of a target for Envoy to resolve, or nil if we can.
func linkedDNS(p *registered, target mesh.Target) *mesh.DNSEndpoints {
	found := derive(p.client, target, endpointsForEnvoy)
	if found == nil {
		return nil
	}
	return &mesh.DNSEndpoints{Hosts: found.Hosts, Logical: len(found.Hosts) == 1 && !p.config.gateway.strictDNS}
}

func endpointsForEnvoy(c *client, target mesh.Target) *mesh.DNSEndpoints {
	r := c.consul.state
	// Registrations come first, so that other services' health never concerns the gateway's build.
	unresolved := isUnresolved(r, target.Host)
	if !target.Service.IsZero() {
		unresolved = slices.ContainsFunc(r.Registrations(target.Service.Name), func(found *state.Registration) bool {
			return isUnresolved(r, cmp.Or(found.Service.Address, found.NodeAddress))
		})
	}
	if !unresolved {
		return nil
	}
	// The gateway's build has reported an invalid filter.
	filter, _ := parseFilter(target.Filter)
	endpoints := &mesh.DNSEndpoints{}
	for _, instance := range findInstances(r, target, new(mesh.Problems)).Value {
		if endpoint, ok := hostEndpoint(instance, target); ok && filter(instance) {
			endpoints.Hosts = append(endpoints.Hosts, endpoint)
		}
	}
	return endpoints
}

func isUnresolved(r *state.Reader, host string) bool {
	_, literal := parseIP(host)
	return !literal && isHostname(host) && !r.Host(cleanHostname(host)).Answered
}

// hostEndpoint returns false for an instance that takes no calls.
func hostEndpoint(instance *api.ServiceEntry, target mesh.Target) (mesh.HostEndpoint, bool) {
	address := dialAddress(instance, false)
	weight, healthy := weigh(instance.Checks, instance.Service.Weights, target.OnlyPassing)
	endpoint := mesh.HostEndpoint{Host: cleanHostname(address.host), Port: portOrZero(address.port), Weight: weight}
	ip, literal := parseIP(address.host)
	if literal {
		endpoint.Host = ip.String()
	}
	return endpoint, healthy && endpoint.Port != 0 && (literal || isHostname(address.host))
}
