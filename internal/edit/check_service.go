package edit

import (
	"cmp"
	"fmt"
	"net"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

const maxWeight = 65535

var metaKey = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

// checkDefinition judges a service by itself, and then its sidecar, which has been completed.
func checkDefinition(def, sidecar *definition) error {
	if sidecar == nil {
		return checkService(def)
	}
	written := def.Connect.SidecarService
	return firstError(
		refuseIf(written.ID != "", "sidecar_service cannot have an id; the agent gives it one"),
		refuseIf(written.Connect.SidecarService != nil, "sidecar_service cannot have a sidecar_service of its own"),
		refuseIf(def.Connect.Native, "a native service cannot have a sidecar_service"),
		checkService(def),
		within(checkService(sidecar), "sidecar_service"),
	)
}

func checkService(def *definition) error {
	weights := weightsOf(def)
	return firstError(
		refuseIf(slices.Contains([]string{"0.0.0.0", "::", "[::]"}, def.Address),
			"the address %s is not one that callers can dial", def.Address),
		refuseIf(def.SocketPath != "" && (def.Address != "" || def.Port != 0),
			"socket_path cannot be set together with address or port"),
		refuseIf(weights.Passing < 1 || weights.Warning < 0 || max(weights.Passing, weights.Warning) > maxWeight,
			"weights must be at most %d, and at least 1 for passing and 0 for warning", maxWeight),
		checkMeta(def.Meta),
		eachKey(def.Meta, func(key, _ string) error {
			return refuseIf(!metaKey.MatchString(key), "the meta key %s can have only letters, digits, - and _", shownKey(key))
		}),
		numbered("check", def.checks(), checkHealthCheck),
		checkProxy(def),
	)
}

func checkHealthCheck(c *check) error {
	isPolled := countSet(c.HTTP, c.TCP, c.UDP, c.GRPC, c.H2PING, c.OSService)+len(c.Args) > 0
	isAlias := countSet(c.AliasService, c.AliasNode) > 0
	return firstError(
		each([]string{c.Interval, c.Timeout, c.TTL, c.DeregisterCriticalServiceAfter}, func(text string) error {
			_, err := time.ParseDuration(cmp.Or(text, "0"))
			return refuseIf(err != nil, `%q is not a duration, such as "5s"`, text)
		}),
		refuseIf(isPolled && c.TTL != "" && c.Interval != "", "interval and ttl cannot both be set"),
		refuseIf(isPolled && c.Interval == "", "there is no interval"),
		refuseIf(!isPolled && !isAlias && c.TTL == "", "there is neither a ttl nor anything to call"),
		oneOf("status", c.Status, api.HealthPassing, api.HealthWarning, api.HealthCritical),
	)
}

func checkProxy(def *definition) error {
	proxy := orZero(def.Proxy)
	needsPort := def.Kind == api.ServiceKindMeshGateway || def.Kind == api.ServiceKindTerminatingGateway
	switch {
	case def.Kind == api.ServiceKindTypical:
		return nil
	case def.Kind != api.ServiceKindConnectProxy:
		return firstError(
			refuseIf(def.Port == 0 && needsPort, "a %s needs a port", def.Kind),
			refuseIf(def.Connect.SidecarService != nil, "a gateway cannot have a sidecar_service"),
			refuseIf(countSet(proxy.DestinationServiceName, proxy.DestinationServiceID)+len(proxy.Upstreams) > 0,
				"a gateway's proxy cannot have a destination service or upstreams"),
		)
	}
	return firstError(
		refuseIf(proxy.DestinationServiceName == "" || proxy.DestinationServiceName == wildcard,
			"a connect-proxy needs the name of one service in proxy.destination_service_name"),
		refuseIf(def.Port == 0 && def.SocketPath == "", "a connect-proxy needs a port"),
		refuseIf(def.Connect.Native, "a connect-proxy cannot be native"),
		oneOf("mode", proxy.Mode, "direct", "transparent"),
		oneOf("the mode of mesh_gateway", proxy.MeshGateway.Mode, "none", "local", "remote"),
		numbered("upstream", proxy.Upstreams, checkUpstream),
		unique(proxy.Upstreams, describeUpstream),
		unique(proxy.Upstreams, describeBind),
		numbered("exposed path", proxy.Expose.Paths, checkExposedPath),
		unique(proxy.Expose.Paths, func(exposed api.ExposePath) string {
			return fmt.Sprintf("the listener_port %d", exposed.ListenerPort)
		}),
	)
}

func checkUpstream(u api.Upstream) error {
	return firstError(
		oneOf("destination_type", u.DestinationType, "service", "prepared_query"),
		refuseIf(u.DestinationName == "", "there is no destination_name"),
		refuseIf(u.DestinationName == wildcard && !u.CentrallyConfigured, "destination_name cannot be *"),
		refuseIf(u.LocalBindPort == 0 && u.LocalBindSocketPath == "" && !u.CentrallyConfigured,
			"there is no local_bind_port or local_bind_socket_path"),
		refuseIf(u.LocalBindSocketPath != "" && u.LocalBindPort != 0,
			"local_bind_port and local_bind_socket_path cannot both be set"),
		oneOf("the mode of mesh_gateway", u.MeshGateway.Mode, "none", "local", "remote"),
	)
}

func describeUpstream(u api.Upstream) string {
	name := path.Join(u.DestinationPartition, u.DestinationNamespace, u.DestinationName, u.DestinationPort)
	description := fmt.Sprintf("the upstream %q", name)
	if u.DestinationType == api.UpstreamDestTypePreparedQuery {
		description = fmt.Sprintf("the prepared query %q", name)
	}
	if u.DestinationPeer != "" {
		description += fmt.Sprintf(" of the peer %q", u.DestinationPeer)
	}
	if u.Datacenter != "" {
		description += fmt.Sprintf(" in the datacenter %q", u.Datacenter)
	}
	return description
}

func describeBind(u api.Upstream) string {
	if u.LocalBindPort == 0 {
		return ""
	}
	return "the upstream address " + net.JoinHostPort(cmp.Or(u.LocalBindAddress, loopback), strconv.Itoa(u.LocalBindPort))
}

func checkExposedPath(exposed api.ExposePath) error {
	return firstError(
		refuseIf(exposed.Path == "", "there is no path"),
		refuseIf(!isPort(exposed.ListenerPort), "listener_port must be from 1 to %d", maxPort),
		oneOf("protocol", strings.ToLower(exposed.Protocol), "http", "http2"),
	)
}
