// Package nodes holds the key and the value of the snapshot cache: who an xDS client is, and what it is sent.
package nodes

import (
	"cmp"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// Key is all that a Snapshot depends on besides Consul's state. Clients with equal Keys share one Snapshot. Envoy's
// node.id is no such key, since anyone can send any ID. Get a Key from OwnEnvoy, GRPC, ByName or a Proxy.
type Key struct {
	// Profile is the kind of configuration that the client can take.
	Profile mesh.Profile
	// EnvoyVersion is that of a registered proxy, if it is known.
	EnvoyVersion string
	// Scope names what the client's token may read, as in state.Store.SetRights. Empty is everything.
	Scope string
	// Asked holds the sorted names of the clusters, endpoints and secrets that a user-run client has asked for.
	Asked []string
	// Listeners holds those of a gRPC library's listeners.
	Listeners []string
	// OnlyEndpoints is set for an Envoy that has neither a registration nor metadata. It gets the endpoints that it names.
	OnlyEndpoints bool
	// WantsAliases is set once a registered proxy has asked for a name that its Snapshot lacks, such as one of an earlier
	// release.
	WantsAliases bool
	// MayRelay is set when Consul's own xDS could serve the client instead.
	MayRelay bool
	// Relayed is set by diagnosis, for a client that Consul serves.
	Relayed bool
	// Narrowing is set by diagnosis too, or else nil.
	Narrowing *resolve.Narrowing
	// ServesNewer keeps it from being relayed for what only a newer Consul has.
	ServesNewer bool
	// AgentPaths is what the proxy's agent would expose. It must not be changed in place.
	AgentPaths []mesh.AgentPath
	// Refused holds the sorted services, among a Snapshot's Certificates, that the client's token may not write.
	Refused []mesh.ServiceID
	// MissingCertificates holds why the client cannot have some inline certificates, by name. It must not be changed in
	// place.
	MissingCertificates map[string]mesh.Reason
	// Rejected holds the listeners and clusters that the client has refused, by their versions. It must not be changed
	// in place.
	Rejected map[string]Rejection

	// One of proxy and own is set.
	proxy Proxy
	own   *resolve.OwnEnvoy
	// lastRegistration stands in for that of a proxy which has been deregistered.
	lastRegistration *state.Registration
}

// Rejection is an Envoy's refusal of a resource.
type Rejection struct {
	Reason string
	// Retrying is set while the resource is being offered again. Its Problem stands until it is accepted.
	Retrying bool
}

// OwnEnvoy returns the Key of a user-run Envoy, from the value of its node.metadata.xds.
func OwnEnvoy(metadata any) Key { return Key{own: new(resolve.ParseOwnEnvoy(metadata))} }

// GRPC returns the Key of a gRPC library, from the value of its node.metadata.xds.
func GRPC(metadata any, isGo bool) Key {
	key := OwnEnvoy(metadata)
	key.own.IsGo = isGo
	key.Profile = mesh.Proxyless
	return key
}

// ByName returns the Key of an Envoy with OnlyEndpoints.
func ByName() Key { return Key{own: &resolve.OwnEnvoy{Explicit: true}, OnlyEndpoints: true} }

// CutToken takes the ACL token out of a value of node.metadata.xds, which must not be part of a Key.
func CutToken(metadata any) mesh.Secret { return resolve.CutToken(metadata) }

// After returns the Key for a watch that takes over from another, whose last Snapshot is given. It may be nil.
func (k Key) After(last *Snapshot) Key {
	if last != nil {
		k.lastRegistration = last.Registration
	}
	return k
}

// WithoutHistory undoes After. Two Keys mean the same client if they are equal then.
func (k Key) WithoutHistory() Key {
	k.lastRegistration = nil
	return k
}

// WithoutRequests returns what the streams of one client have in common.
func (k Key) WithoutRequests() Key {
	k.Asked = nil
	k.Listeners = nil
	k.Rejected = nil
	return k.WithoutHistory()
}

// IsOwn reports whether the client has no registration: it is a user-run Envoy or a gRPC library.
func (k Key) IsOwn() bool { return k.own != nil }

// ServerCluster returns that of a user-run Envoy, as in resolve.OwnEnvoy.
func (k Key) ServerCluster() string {
	if k.IsOwn() {
		return k.own.ServerCluster
	}
	return ""
}

// Identity returns the service that the client acts as, if any.
func (k Key) Identity() mesh.ServiceID {
	if k.IsOwn() {
		return k.own.Identity
	}
	return k.proxy.Identity
}

// String names the client in logs and Findings.
func (k Key) String() string {
	if k.Profile == mesh.Proxyless {
		return "gRPC app"
	}
	if k.IsOwn() {
		return "user-run Envoy"
	}
	return k.proxy.ID + " on " + k.proxy.ConsulNode
}

// Resolve returns what the client does, and its registration if it has one. It returns false when the proxy's ID has
// gone to another service or kind.
func (k Key) Resolve(r *state.Reader) (mesh.Proxy, *state.Registration, bool) {
	proxy, registration, ok := k.ResolveWithoutAccess(r)
	for _, inbound := range proxy.Inbounds {
		_, problems := resolve.Access(r, inbound.Callee)
		proxy.Problems.Add(problems...)
	}
	return proxy, registration, ok
}

// ResolveWithoutAccess is Resolve without the Problems of the intentions that the client enforces, which it does not
// read.
func (k Key) ResolveWithoutAccess(r *state.Reader) (mesh.Proxy, *state.Registration, bool) {
	return k.ResolveBy(r, resolve.Registered)
}

// ResolveBy is ResolveWithoutAccess with another function in place of resolve.Registered.
func (k Key) ResolveBy(
	r *state.Reader, registered func(*state.Reader, *state.Registration, resolve.Asker) mesh.Proxy,
) (mesh.Proxy, *state.Registration, bool) {
	if k.Profile == mesh.Proxyless {
		return resolve.GRPC(r, *k.own, k.Listeners, k.Asked, k.Scope), nil, true
	}
	if k.IsOwn() {
		return resolve.Own(r, *k.own, k.Asked, k.Scope, k.Profile), nil, true
	}
	// The Envoy of a deregistered proxy may still be draining, and must keep getting intentions.
	current := r.Registration(k.proxy.ConsulNode, k.proxy.ID)
	registration := cmp.Or(current, k.lastRegistration)
	if registration == nil || ProxyOf(registration).Key().proxy != k.proxy || !k.proxy.Served {
		return mesh.Proxy{}, nil, false
	}
	asker := resolve.Asker{
		Profile:             k.Profile,
		Scope:               k.Scope,
		Refused:             k.Refused,
		EnvoyVersion:        k.EnvoyVersion,
		MissingCertificates: k.MissingCertificates,
		WantsAliases:        k.WantsAliases,
		MayRelay:            k.MayRelay,
		Relayed:             k.Relayed,
		Narrowing:           k.Narrowing,
		ServesNewer:         k.ServesNewer,
		AgentPaths:          k.AgentPaths,
	}
	proxy := registered(r, registration, asker)
	if current == nil {
		subject := mesh.AboutProxy.Named(k.proxy.ID)
		proxy.Problems.Report(mesh.RegistrationGone, subject.Worded("%s on node %q", subject, k.proxy.ConsulNode),
			"it is connected but no longer in the catalog, so it keeps its last registration",
			"stop its Envoy, or register it again")
	}
	return proxy, registration, true
}
