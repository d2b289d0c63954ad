package edit

import (
	"cmp"
	"net"
	"strconv"

	"github.com/hashicorp/consul/api"
)

const (
	sidecarSuffix = "-sidecar-proxy"
	loopback      = "127.0.0.1"
	// firstSidecarPort is the default of an agent's ports.sidecar_min_port.
	firstSidecarPort = 21000
)

// sidecarOf returns a service's sidecar_service with the agent's defaults, or nil.
func (a *agents) sidecarOf(def *definition, node *host) *definition {
	if def.Connect.SidecarService == nil {
		return nil
	}
	sidecar := *def.Connect.SidecarService
	sidecar.ID = def.ID + sidecarSuffix
	sidecar.Kind = cmp.Or(sidecar.Kind, api.ServiceKindConnectProxy)
	sidecar.Name = cmp.Or(sidecar.Name, def.Name+sidecarSuffix)
	sidecar.Address = cmp.Or(sidecar.Address, def.Address)
	sidecar.Locality = cmp.Or(sidecar.Locality, def.Locality)
	sidecar.Proxy = sidecarProxy(def)
	if sidecar.Port == 0 {
		sidecar.Port = a.sidecarPort(node, sidecar.ID)
	}
	if len(sidecar.Tags) == 0 {
		sidecar.Tags = def.Tags
	}
	if len(sidecar.Meta) == 0 {
		sidecar.Meta = def.Meta
	}
	if len(sidecar.checks()) == 0 {
		sidecar.Checks = sidecarChecks(def.ID, sidecar.Port)
	}
	return &sidecar
}

func sidecarProxy(def *definition) *api.AgentServiceConnectProxyConfig {
	proxy := orZero(def.Connect.SidecarService.Proxy)
	proxy.DestinationServiceName = cmp.Or(proxy.DestinationServiceName, def.Name)
	proxy.DestinationServiceID = cmp.Or(proxy.DestinationServiceID, def.ID)
	if proxy.LocalServiceAddress == "" && proxy.LocalServicePort == 0 {
		proxy.LocalServiceSocketPath = cmp.Or(proxy.LocalServiceSocketPath, def.SocketPath)
	}
	if proxy.LocalServiceSocketPath == "" {
		proxy.LocalServiceAddress = cmp.Or(proxy.LocalServiceAddress, loopback)
		proxy.LocalServicePort = cmp.Or(proxy.LocalServicePort, def.Port)
	}
	return &proxy
}

// sidecarPort returns the port that a sidecar has, or else the first free one.
func (a *agents) sidecarPort(node *host, id string) int {
	if old := a.catalog.find(node, id); old != nil {
		return old.Service.Port
	}
	port := firstSidecarPort
	for node.usedPorts[port] {
		port++
	}
	return port
}

func sidecarChecks(serviceID string, port int) []*check {
	listening := api.AgentServiceCheck{
		Name:     "Connect Sidecar Listening",
		TCP:      net.JoinHostPort(loopback, strconv.Itoa(port)),
		Interval: "10s",
	}
	alias := api.AgentServiceCheck{Name: "Connect Sidecar Aliasing " + serviceID, AliasService: serviceID}
	return []*check{{AgentServiceCheck: listening}, {AgentServiceCheck: alias}}
}

// registeredSidecar returns the proxy that a service's sidecar_service has made, or nil. The catalog does not say
// which those are, so the ID must tell.
func (a *agents) registeredSidecar(node *host, id string) *api.ServiceEntry {
	sidecar := a.catalog.find(node, id+sidecarSuffix)
	if sidecar == nil || sidecar.Service.Kind != api.ServiceKindConnectProxy || !hasAgent(node.checks) {
		return nil
	}
	return sidecar
}
