package translate

import (
	"fmt"
	"net/netip"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// surroundings is the rest of a proxy, as far as an override could harm it.
type surroundings struct {
	// served holds what a listener may ask for over ADS, besides the proxy's leaf and the roots.
	served []resource.ID
	// listeners holds the names and addresses of those that have no override.
	listeners []mesh.Listener
}

func surroundingsIn(proxy mesh.Proxy) (s surroundings) {
	serve := func(t resource.Type, name string) { s.served = append(s.served, resource.ID{Type: t, Name: name}) }
	for _, table := range proxy.Routes {
		serve(resource.Route, table.Name)
	}
	for _, inbound := range proxy.Inbounds {
		serve(resource.Extension, inbound.Name)
		serve(resource.Secret, inbound.ClientsSecret)
		for _, name := range sortedKeys(inbound.Routes) {
			serve(resource.Route, name)
		}
	}
	for _, check := range proxy.JWTChecks {
		serve(resource.Extension, check.Name)
	}
	for _, l := range proxy.Listeners {
		if !hasOverride(l) {
			s.listeners = append(s.listeners, mesh.Listener{Name: l.Name, Address: l.Address})
		}
	}
	return s
}

// checkRoomFor refuses a listener that has another's name or address. Envoy might keep it, and drop the other.
func (s surroundings) checkRoomFor(listener *listenerv3.Listener) error {
	socket := listener.GetAddress().GetSocketAddress()
	ip, _ := netip.ParseAddr(socket.GetAddress())
	at := mesh.Address{
		IP:   netip.AddrPortFrom(ip, uint16(socket.GetPortValue())),
		Path: listener.GetAddress().GetPipe().GetPath(),
	}
	isStream := socket.GetProtocol() == corev3.SocketAddress_TCP
	for _, other := range s.listeners {
		if other.Name == listener.GetName() || isStream && other.Address.Overlaps(at) {
			return fmt.Errorf("it has the name or the address of the listener %q", other.Name)
		}
	}
	return nil
}

// checkReferences refuses a message that asks over ADS for what is not served. Envoy would wait for that, and at its
// start open no listener at all.
func checkReferences(message proto.Message, served []resource.ID) error {
	return eachMessage(message, func(inner proto.Message) error {
		id, source := referenceIn(inner)
		isMeshSecret := id.Type == resource.Secret && (id.Name == mesh.LeafSecret || id.Name == mesh.RootsSecret)
		if source.GetAds() != nil && !isMeshSecret && !slices.Contains(served, id) {
			return fmt.Errorf("it asks for the %s %q, which this proxy does not have", id.Type, id.Name)
		}
		return nil
	})
}

// discoveredFilter is a listener, network or HTTP filter.
type discoveredFilter interface {
	GetName() string
	GetConfigDiscovery() *corev3.ExtensionConfigSource
}

// referenceIn returns the resource for which a message makes Envoy wait, and its source. That is nil if there is none.
func referenceIn(message proto.Message) (resource.ID, *corev3.ConfigSource) {
	switch m := message.(type) {
	case *hcmv3.Rds:
		return resource.ID{Type: resource.Route, Name: m.GetRouteConfigName()}, m.GetConfigSource()
	case *tlsv3.SdsSecretConfig:
		return resource.ID{Type: resource.Secret, Name: m.GetName()}, m.GetSdsConfig()
	case discoveredFilter:
		if discovery := m.GetConfigDiscovery(); !discovery.GetApplyDefaultConfigWithoutWarming() {
			return resource.ID{Type: resource.Extension, Name: m.GetName()}, discovery.GetConfigSource()
		}
	}
	return resource.ID{}, nil
}
