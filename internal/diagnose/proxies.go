package diagnose

import (
	"fmt"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/fleet"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Absent is the state of a registered proxy that has no stream to this server or to a replica that it could ask.
const Absent ads.State = "absent"

// Proxy is a connected client, or a registration that has no stream.
type Proxy struct {
	ID string `json:"id"`
	// Name is the ID, or for a proxy of Nomad something shorter. Questions take either.
	Name    string    `json:"name,omitempty"`
	Kind    string    `json:"kind,omitempty"`
	Service string    `json:"service,omitempty"`
	Node    string    `json:"node,omitempty"`
	Envoy   string    `json:"envoy,omitempty"`
	Peer    string    `json:"peer,omitempty"`
	State   ads.State `json:"state"`
	Reason  string    `json:"reason,omitempty"`
	// Types is by resource type.
	Types map[string]ads.Sync `json:"types,omitempty"`
	// Wrong is set when the proxy is waiting or refused, has rejected something, or has long been silent.
	Wrong bool `json:"wrong"`
	// Replica names the server that has its stream, if there is a Fleet.
	Replica string      `json:"replica,omitempty"`
	Nomad   *Allocation `json:"nomad,omitempty"`

	stream ads.Status
	// server is nil unless another replica has the stream.
	server *fleet.Replica
	// registered is nil for a client that has no registration.
	registered *api.AgentService
}

func newProxy(stream ads.Status) Proxy {
	proxy := Proxy{
		ID:      stream.ID,
		Name:    stream.ID,
		Kind:    kindOf(stream),
		Service: stream.Node.Identity().Name,
		Node:    stream.Proxy.ConsulNode,
		Envoy:   stream.Envoy,
		Peer:    stream.Peer,
		State:   stream.State,
		Reason:  stream.Reason,
		Types:   stream.Types,
		stream:  stream,
	}
	proxy.Wrong = proxy.isUnadmitted()
	for _, typeStatus := range stream.Types {
		if typeStatus.Message != "" {
			proxy.Wrong = true
		}
	}
	return proxy
}

func (p Proxy) String() string {
	if p.Kind == grpcKind {
		return fmt.Sprintf("the gRPC app %q", p.ID)
	}
	if p.Node == "" {
		return fmt.Sprintf("the Envoy %q", p.Name)
	}
	return fmt.Sprintf("%q on %q", p.Name, p.Node)
}

// label names the proxy in a Finding.
func (p Proxy) label() string {
	if p.Node == "" {
		return p.Name
	}
	return p.Name + " on " + p.Node
}

func (p Proxy) isKind(kind api.ServiceKind) bool { return p.Kind == string(kind) }

// passesOnCalls reports a gateway that makes no calls under its own name.
func (p Proxy) passesOnCalls() bool {
	return p.isKind(api.ServiceKindTerminatingGateway) || p.isKind(api.ServiceKindMeshGateway)
}

// isIdentified reports whether the client is known to be a registered proxy or a user-run Envoy.
func (p Proxy) isIdentified() bool { return p.Kind != "" }

// isUnadmitted reports whether the proxy has a stream on which it is sent nothing.
func (p Proxy) isUnadmitted() bool { return p.State == ads.Waiting || p.State == ads.Refused }

func (p Proxy) statusCommand() string { return "xds status " + ShellQuote(p.Name) }

// resolvedProxy is a Proxy with the configuration that xds gives it.
type resolvedProxy struct {
	Proxy
	config mesh.Proxy
}

func (p Proxy) resolve(r *state.Reader) resolvedProxy {
	node := p.stream.Node
	// Its Problems then show whether Consul gives it what xds would.
	node.MayRelay = node.MayRelay || p.State == ads.Relayed
	node.Relayed = p.State == ads.Relayed
	resolve := node.Resolve
	if node.Narrowing != nil && !node.MayRelay {
		resolve = node.ResolveWithoutAccess
	}
	config, _, _ := resolve(r)
	if p.isOwn() {
		config = p.asTaken(config)
	}
	return resolvedProxy{Proxy: p, config: config}
}

// isLeftToConsul reports whether the proxy's real configuration is Consul's, and differs from ours.
func (p resolvedProxy) isLeftToConsul() bool {
	isRegistered := p.isIdentified() && !p.isOwn()
	if isRegistered && !p.stream.Proxy.Served {
		return true
	}
	needsConsul, _ := p.config.Problems.NeedsConsul()
	return p.State == ads.Relayed && needsConsul
}

// problems returns what the proxy goes without. A relayed one has Consul's configuration, and none of ours.
func (p resolvedProxy) problems() (problems mesh.Problems) {
	if p.State != ads.Relayed {
		problems.Add(p.config.Problems...)
		problems.Add(p.stream.Problems()...)
	}
	return problems
}
