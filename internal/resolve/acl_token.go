package resolve

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// aclToken keeps from a proxy what its ACL token may not see.
type aclToken struct {
	consul *consul
	// scope names what it may read, as in state.Store.SetRights. Empty is everything.
	scope string
	// refused holds the services behind a gateway that it may not write.
	refused []mesh.ServiceID
	// writesAService is set when the proxy has an identity.
	writesAService bool
}

// restrict returns as much of a target as the token may read, which may be the zero Target. Decided is false while
// Consul has yet to say.
func (t aclToken) restrict(target mesh.Target, problems *mesh.Problems) (readable mesh.Target, decided bool) {
	if t.scope == "" || target == (mesh.Target{}) {
		return target, true
	}
	if target.Service.Peer != "" {
		return t.restrictImport(target, problems), true
	}
	names := t.namesBehind(target)
	hidden, decided := t.firstHidden(target.Service, names)
	if hidden != "" {
		problems.Report(mesh.TokenMayNotRead, mesh.AboutService.Of(mesh.Local(target.Service.Name)),
			fmt.Sprintf("the proxy's token may not read %q, so the cluster is empty", hidden),
			fmt.Sprintf(`give the token service %q { policy = "read" }`, hidden))
	}
	// With no names the service is not in the catalog, and so cannot be asked about.
	if hidden != "" || !decided || len(names) == 0 {
		return mesh.Target{}, decided
	}
	if target.Mesh && target.Service.IsLocal() {
		target.Readable = strings.Join(names, "\n")
	}
	return target, true
}

// restrictImport follows Consul, where whoever may write any service may read what peers export.
func (t aclToken) restrictImport(target mesh.Target, problems *mesh.Problems) mesh.Target {
	if t.seesImports() {
		return target
	}
	problems.Report(mesh.TokenMayNotRead, mesh.AboutService.Of(target.Service),
		"a peer's services are shown only to a proxy that acts as a service, so the cluster is empty",
		"set node.metadata.xds.identity to a service that the token may write")
	return mesh.Target{}
}

func (t aclToken) seesImports() bool { return t.scope == "" || t.writesAService }

// seesPlain reports whether a wildcard may show a service's own instances to the proxy.
func (t aclToken) seesPlain(service mesh.ServiceID) bool {
	return t.scope == "" || t.seesAll(t.namesBehind(mesh.Target{Service: service}))
}

// seesInMesh reports whether a wildcard may show a service's sidecars and gateways to the proxy.
func (t aclToken) seesInMesh(service mesh.ServiceID) bool {
	if t.scope == "" {
		return true
	}
	if names := t.namesBehind(mesh.Target{Service: service, Mesh: true}); len(names) > 0 {
		return t.seesAll(names)
	}
	// A service that is only a config entry is as visible as what it leads to.
	return slices.ContainsFunc(quietChain(t.consul).compile(service), func(route chainRoute) bool {
		return route.reaches(func(end mesh.ServiceID) bool {
			return !end.IsLocal() || t.seesAll(t.namesBehind(mesh.Target{Service: end, Mesh: true}))
		})
	})
}

// seesAll reports whether the token is known to read the first of some local names, and not known to miss any. A
// further name that is still undecided must not make a known service vanish for a moment.
func (t aclToken) seesAll(names []string) bool {
	if len(names) == 0 {
		return false
	}
	if allowed, _ := t.consul.state.MayRead(t.scope, mesh.Local(names[0])); !allowed {
		return false
	}
	hidden, _ := t.firstHidden(mesh.ServiceID{}, names)
	return hidden == ""
}

// namesBehind returns the service names whose instances a target shows. Consul demands the right to read each.
func (t aclToken) namesBehind(target mesh.Target) (names []string) {
	if !target.Service.IsLocal() {
		return []string{target.Service.Name}
	}
	summary := t.consul.state.Service(target.Service.Name)
	if summary.Registered {
		names = append(names, target.Service.Name)
	}
	if target.Mesh {
		names = slices.Concat(names, summary.Providers, gatewaysOf(t.consul.state, summary))
	}
	return names
}

// firstHidden returns the first name that the token may not read, if any, and whether that answer is final. The
// names are in the peer and datacenter of where.
func (t aclToken) firstHidden(where mesh.ServiceID, names []string) (hidden string, decided bool) {
	decided = true
	for _, name := range names {
		where.Name = name
		allowed, known := t.consul.state.MayRead(t.scope, where)
		if known && !allowed {
			return name, true
		}
		decided = decided && known
	}
	return "", decided
}
