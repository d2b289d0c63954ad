// Package resolve interprets Consul's configuration, once and in one place. A state.Reader goes in; a mesh.Proxy or
// mesh.Endpoints comes out, with a mesh.Problem for whatever cannot be honoured. It is pure.
package resolve

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Identity returns the service that a registered proxy acts as. Its token must be allowed to write that service.
func Identity(registration *state.Registration) mesh.ServiceID {
	return mesh.Local(cmp.Or(state.Destination(registration.Service), registration.Service.Service))
}

// Served reports whether Registered knows this kind of proxy.
func Served(kind api.ServiceKind) bool {
	return kind == api.ServiceKindConnectProxy || kind == api.ServiceKindIngressGateway || kind == api.ServiceKindTerminatingGateway
}

// Registered resolves a sidecar or a gateway. Scope names what its token may read, as in state.Store.SetRights.
// Refused holds the services among the result's Certificates that the token may not write.
func Registered(r *state.Reader, registration *state.Registration, scope string, refused ...mesh.ServiceID) mesh.Proxy {
	b := newBuilder(r, Identity(registration).Name, scope)
	p := b.merge(registration)
	b.proxy.FetchTimeout = p.config.fetchTimeout
	switch registration.Service.Kind {
	case api.ServiceKindIngressGateway:
		b.ingress(p)
	case api.ServiceKindTerminatingGateway:
		b.terminating(p, refused)
	default:
		b.sidecar(p)
	}
	return b.proxy
}

// builder collects one proxy. Its methods are spread over this package's files by feature.
type builder struct {
	*problems
	r       *state.Reader
	scope   string
	cluster state.Cluster
	roots   state.Roots
	// defaults and meshEntry are empty, not nil, when Consul has no such entry.
	defaults  *api.ProxyConfigEntry
	meshEntry *api.MeshConfigEntry
	outgoing  mesh.TLS

	proxy    mesh.Proxy
	clusters map[string]clusterPlace
	bound    []boundAddress
}

func newBuilder(r *state.Reader, identity, scope string) *builder {
	b := &builder{r: r, scope: scope, cluster: r.Cluster(), clusters: map[string]clusterPlace{}}
	b.problems = &problems{list: &b.proxy.Problems}
	b.defaults = entryOrEmpty[api.ProxyConfigEntry](r, api.ProxyDefaults, api.ProxyConfigGlobal)
	b.meshEntry = entryOrEmpty[api.MeshConfigEntry](r, api.MeshConfig, api.MeshConfigMesh)
	if identity == "" {
		return b
	}
	b.roots, b.proxy.Identity = r.Roots(), identity
	if b.roots.PEM == "" {
		b.report(mesh.Unsupported, "the service mesh", "Consul has no certificate authority", "set connect { enabled = true } on the servers")
		return b
	}
	b.proxy.Validators = []mesh.Validator{{Name: mesh.RootsSecret, RootPEM: b.roots.PEM}}
	if b.meshEntry.TLS != nil {
		b.outgoing = b.directionalTLS("mesh TLS.Outgoing", b.meshEntry.TLS.Outgoing)
	}
	return b
}

func entry[E any](r *state.Reader, kind, name string) *E {
	found, _ := any(r.Entry(kind, name)).(*E)
	return found
}

func entryOrEmpty[E any](r *state.Reader, kind, name string) *E {
	return cmp.Or(entry[E](r, kind, name), new(E))
}

func (b *builder) serviceDefaults(name string) *api.ServiceConfigEntry {
	return entryOrEmpty[api.ServiceConfigEntry](b.r, api.ServiceDefaults, name)
}

// protocolOf returns what central configuration says that a service speaks.
func (b *builder) protocolOf(service string) mesh.Protocol {
	central, _ := lookUp(b.defaults.Config, "protocol").(string)
	for _, text := range []string{b.serviceDefaults(service).Protocol, central} {
		if protocol, ok := mesh.ParseProtocol(text); ok {
			return protocol
		}
	}
	return mesh.TCP
}

type problems struct{ list *[]mesh.Problem }

func (p *problems) report(code mesh.Code, subject, cause, fix string) {
	p.add(mesh.Problem{Code: code, Subject: subject, Cause: cause, Fix: fix})
}

func (p *problems) add(found ...mesh.Problem) {
	for _, problem := range found {
		if !slices.Contains(*p.list, problem) {
			*p.list = append(*p.list, problem)
		}
	}
}

func (p *problems) unsupported(subject, feature string) {
	p.needsConsul(mesh.Unsupported, subject, "xds does not support "+feature, "remove it")
}

// needsConsul reports what only Consul's own xDS can honour.
func (p *problems) needsConsul(code mesh.Code, subject, cause, fix string) {
	p.add(mesh.Problem{Code: code, Subject: subject, Cause: cause, Fix: fix + ", or relay this proxy to Consul with --fallback", NeedsConsul: true})
}

// named words the subject of a Problem. The quotes keep a user's text from passing for ours.
func named(kind, name string) string { return fmt.Sprintf("%s %q", kind, name) }

// isDefault reports whether a namespace or partition is the only one that Consul's community edition has.
func isDefault(tenants ...string) bool {
	return !slices.ContainsFunc(tenants, func(name string) bool { return name != "" && name != "default" })
}
