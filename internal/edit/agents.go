package edit

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// agents does what Consul's agents do with their services.
type agents struct {
	catalog *catalog
	// before and after are the config entries without and with the edits.
	before, after *central
	// defined holds the instances that come from a file, in which nothing inherited has to be guessed.
	defined    map[*api.AgentService]bool
	virtualIPs virtualIPs
	// anyHost is the node of the new services that suggest none.
	anyHost *host
}

func newAgents(before *state.Reader) *agents {
	return &agents{
		catalog:    newCatalog(before),
		before:     newCentral(before),
		defined:    map[*api.AgentService]bool{},
		virtualIPs: virtualIPs{state: before},
	}
}

func (a *agents) write(w *write) {
	if w.isDeletion() {
		a.deregister(w)
		return
	}
	def := w.service
	sidecar := a.sidecarOf(def, w.node)
	cluster := a.before.state.Cluster()
	if err := firstError(checkRelease(cluster, w), checkDefinition(def, sidecar)); err != nil {
		w.refuse(err)
		return
	}
	if cluster.Enterprise && !isDefault(def.Namespace, def.Partition) {
		w.leaveOut("xds reads only the default namespace and partition")
		return
	}
	w.Effect = a.register(def, w)
	if sidecar != nil {
		if a.register(sidecar, w) != Unchanged && w.Effect == Unchanged {
			w.Effect = Update
		}
	} else if kept := a.registeredSidecar(w.node, def.ID); kept != nil {
		w.note("consul services register leaves its sidecar in place; to remove that, delete service/%s", kept.Service.ID)
	}
}

func (a *agents) deregister(w *write) {
	instance := a.catalog.find(w.node, w.Name)
	if instance == nil {
		w.refuse(fmt.Errorf("no service has this ID%s", a.hintForID(w)))
		return
	}
	w.Effect = Delete
	a.catalog.replace(instance, nil)
	a.catalog.replace(a.registeredSidecar(w.node, w.Name), nil)
}

func (a *agents) hintForID(w *write) string {
	if len(a.catalog.byID[state.Fold(w.Name)]) > 0 {
		return " on that node"
	}
	if named := a.catalog.byName[state.Fold(w.Name)]; len(named) > 0 {
		return fmt.Sprintf("; it is a name, and %q is the ID of one of its instances", named[0].Service.ID)
	}
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(a.catalog.byID)), func(id string) bool {
		return len(a.catalog.byID[id]) == 0
	})
	return didYouMean(w.Name, ids)
}

// register writes one instance, and returns how it differs from what Consul has.
func (a *agents) register(def *definition, w *write) Effect {
	old := a.catalog.find(w.node, def.ID)
	own := serviceOf(def)
	a.virtualIPs.tag(own, w)
	own = a.virtualIPs.withLinks(own, a.after, w)
	checks, addsChecks := checksOf(def, old, w)
	next := &api.ServiceEntry{Node: w.node.Node, Service: own, Checks: checks}
	asBefore := own
	if hasAgent(w.node.checks) {
		asBefore = merged(own, a.before, w.node)
		next.Service = merged(own, a.after, w.node)
	}
	isCurrent := old != nil && !addsChecks && sameService(old.Service, next.Service)
	if isCurrent {
		a.defined[old.Service] = true
	} else {
		a.defined[next.Service] = true
		a.catalog.replace(old, next)
	}
	// What only the edited entries change is not this write's effect.
	if old != nil && !addsChecks && !reflect.DeepEqual(asBefore, next.Service) {
		isCurrent = sameService(old.Service, asBefore)
	}
	switch {
	case old == nil:
		return Create
	case isCurrent:
		return Unchanged
	}
	return Update
}

// serviceOf returns a definition as the catalog shows it, without what central config and the servers add.
func serviceOf(def *definition) *api.AgentService {
	proxy := orZero(def.Proxy)
	proxy.Upstreams = slices.Clone(proxy.Upstreams)
	for i := range proxy.Upstreams {
		upstream := &proxy.Upstreams[i]
		upstream.DestinationType = cmp.Or(upstream.DestinationType, api.UpstreamDestTypeService)
	}
	return &api.AgentService{
		Kind:              def.Kind,
		ID:                def.ID,
		Service:           def.Name,
		Tags:              def.Tags,
		Meta:              def.Meta,
		Address:           def.Address,
		Port:              def.Port,
		Ports:             def.Ports,
		SocketPath:        def.SocketPath,
		TaggedAddresses:   taggedAddresses(def),
		Weights:           weightsOf(def),
		EnableTagOverride: def.EnableTagOverride,
		Proxy:             &proxy,
		Connect:           &api.AgentServiceConnect{Native: def.Connect.Native},
		Locality:          def.Locality,
		AI:                def.AI,
		CreateIndex:       futureIndex,
		ModifyIndex:       futureIndex,
	}
}

func weightsOf(def *definition) api.AgentWeights {
	return api.AgentWeights{Passing: orOne(def.Weights.Passing), Warning: orOne(def.Weights.Warning)}
}

func orOne(weight *int) int { return *cmp.Or(weight, new(1)) }

// taggedAddresses adds the service's own IP address under the tags of its family.
func taggedAddresses(def *definition) map[string]api.ServiceAddress {
	tagged := map[string]api.ServiceAddress{}
	if ip, err := netip.ParseAddr(def.Address); err == nil {
		family := "ipv6"
		if ip.Unmap().Is4() {
			family = "ipv4"
		}
		tagged["lan_"+family] = api.ServiceAddress{Address: def.Address, Port: def.Port}
		tagged["wan_"+family] = tagged["lan_"+family]
	}
	maps.Copy(tagged, def.TaggedAddresses)
	return tagged
}
