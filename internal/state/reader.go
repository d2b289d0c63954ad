package state

import (
	"net/netip"
	"slices"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-memdb"

	"github.com/xds/xds/internal/mesh"
)

// View is the state at one moment. What it returns is shared and must not be changed.
type View struct {
	// db is never written to, and txn reads it.
	db  *memdb.MemDB
	txn *memdb.Txn
}

func viewOf(db *memdb.MemDB) View {
	frozen := db.Snapshot()
	return View{db: frozen, txn: frozen.Txn(false)}
}

// Reader returns a Reader that has read nothing yet.
func (v View) Reader() *Reader {
	return &Reader{txn: v.txn, rows: map[Key]any{}, entries: map[string][]entryRead{}}
}

// Reader reads a View and records the keys, so that its caller knows which changes concern it.
type Reader struct {
	txn *memdb.Txn
	// read holds the keys in the order of reading.
	read []Key
	// rows caches the row that each of those keys led to, since most are read several times.
	rows map[Key]any
	// entries is by the name that was asked for.
	entries map[string][]entryRead
	// missing holds the keys that are not loaded yet, perhaps more than once.
	missing []Key
	// answers holds those of Once. Hits counts the reads of the keys in changed.
	answers map[any]answer
	changed map[Key]bool
	hits    int
	// changedTopics has a bit for the topic of each of changed.
	changedTopics uint64
	// deriving is set for the Reader inside a Derive, and derivations holds the others' calls of it.
	deriving    bool
	derivations []derivation
	// borrowed holds what the answers of Memos have read, for a deriving Reader.
	borrowed []*keySet
}

// Open turns a Reader that has read nothing to a View.
func (r *Reader) Open(v View) { r.txn = v.txn }

// Reset makes the Reader one that has read nothing, and lets go of its View. It keeps the room of its tables, so the
// keys that it has returned are no longer valid.
func (r *Reader) Reset() {
	// Clearing takes time in proportion to the room.
	const mostKept = 1024
	if len(r.read) > mostKept {
		*r = *View{}.Reader()
		return
	}
	clear(r.read)
	clear(r.rows)
	clear(r.entries)
	*r = Reader{read: r.read[:0], rows: r.rows, entries: r.entries}
}

// Waiting reports whether something that was read is not loaded yet. A result built on it must not be sent.
func (r *Reader) Waiting() bool { return len(r.missing) > 0 }

// Missing returns the keys for which the Reader is Waiting.
func (r *Reader) Missing() []Key { return r.missing }

// WithoutWaiting calls read, which takes what is not loaded yet as not answered.
func (r *Reader) WithoutWaiting(read func()) {
	missing := r.missing
	read()
	r.missing = missing
}

// record adds a key to those that were read.
func (r *Reader) record(key Key) {
	r.count(key)
	if _, ok := r.rows[key]; !ok {
		r.read = append(r.read, key)
		r.rows[key] = nil
	}
}

// readRow returns the one row behind a key, or nil. The function id gives the row's ID in its table.
func readRow[R any](r *Reader, key Key, table string, id func(Key) string) *R {
	found, known := r.rows[key].(*R)
	if known {
		r.count(key)
		return found
	}
	r.record(key)
	found = first[R](r.txn, table, id(key))
	r.rows[key] = found
	return found
}

// optional returns a value, and whether it is stored.
func optional[T any](r *Reader, key Key) (T, bool) {
	found := readRow[valueRow](r, key, tableValues, Key.id)
	if found == nil {
		var zero T
		return zero, false
	}
	return found.Value.(T), true
}

// required returns a value, and marks the Reader as waiting if it is not stored yet.
func required[T any](r *Reader, key Key) T {
	value, ok := optional[T](r, key)
	if !ok {
		r.missing = append(r.missing, key)
	}
	return value
}

// settled is required for a lookup without which a running proxy would lose something. It also waits for a slow answer.
func settled[T any](r *Reader, key Key) Lookup[T] {
	lookup := required[Lookup[T]](r, key)
	if lookup.isPending() {
		r.missing = append(r.missing, key)
	}
	return lookup
}

// Cluster returns the local datacenter and the default intention.
func (r *Reader) Cluster() ConsulCluster { return required[ConsulCluster](r, Key{topic: topicCluster}) }

// Roots returns the certificate authority. It is zero when the service mesh is off.
func (r *Reader) Roots() Roots { return required[Roots](r, Key{topic: topicRoots}) }

// IntentionsFiltered reports whether ACLs hid some intentions from the mirror.
func (r *Reader) IntentionsFiltered() bool {
	inDefault, _ := optional[bool](r, Key{topic: topicIntentionsFiltered, scope: api.ServiceIntentions})
	inAll, _ := optional[bool](r, Key{topic: topicIntentionsFiltered, scope: IntentionsToAllNamespaces})
	return inDefault || inAll
}

// Entry returns a config entry, or nil.
func (r *Reader) Entry(kind, name string) api.ConfigEntry {
	found := r.entryRow(kind, name)
	if found == nil {
		return nil
	}
	return found.Entry
}

// entryRead is a row, which may be nil, with the Hits that reading it takes.
type entryRead struct {
	kind string
	row  *entryRow
	hits int
}

// entryRow has a cache of its own, since each upstream of each proxy asks a dozen times for its service's entries.
func (r *Reader) entryRow(kind, name string) *entryRow {
	known := r.entries[name]
	for _, read := range known {
		if read.kind == kind {
			r.hits += read.hits
			return read.row
		}
	}
	hits := r.hits
	row := readRow[entryRow](r, entryKey(kind, name), tableEntries, Key.id)
	r.entries[name] = append(known, entryRead{kind: kind, row: row, hits: r.hits - hits})
	return row
}

// Entries returns all config entries of a kind, by name.
func (r *Reader) Entries(kind string) []api.ConfigEntry {
	r.record(entryKey(kind, ""))
	var entries []api.ConfigEntry
	for _, found := range all[entryRow](r.txn, tableEntries, byKind, kind) {
		entries = append(entries, found.Entry)
	}
	return entries
}

// Service returns the summary of a name, without its Tags and RouteTags. Of a name that Consul does not know, only
// Name is set.
func (r *Reader) Service(name string) Service {
	found := readRow[serviceRow](r, Key{topic: topicService, name: Fold(name)}, tableServices, Key.Name)
	if found == nil {
		return Service{Name: name}
	}
	summary := found.Service
	summary.Tags = nil
	summary.RouteTags = nil
	return summary
}

// Services returns all summaries, by name.
func (r *Reader) Services() []Service {
	r.record(Key{topic: topicService})
	rows := all[serviceRow](r.txn, tableServices, byID)
	services := slices.Grow([]Service(nil), len(rows))
	for _, found := range rows {
		services = append(services, found.Service)
	}
	return services
}

// Instances returns the instances of a name with their health.
func (r *Reader) Instances(name string) []*api.ServiceEntry {
	found := r.instancesRow(name)
	if found == nil {
		return nil
	}
	return found.List
}

// InstancesFor returns those of a name's Instances that are sidecars or native instances of a service.
func (r *Reader) InstancesFor(name, service string) []*api.ServiceEntry {
	found := r.instancesRow(name)
	if found == nil {
		return nil
	}
	return found.ByDestination[Fold(service)]
}

func (r *Reader) instancesRow(name string) *instancesRow {
	return readRow[instancesRow](r, Key{topic: topicInstances, name: Fold(name)}, tableInstances, Key.Name)
}

// Registration returns one instance, or nil. If it is stored under two names, the later registration wins.
func (r *Reader) Registration(node, id string) *Registration {
	key := registrationKey(node, id)
	latest, known := r.rows[key].(*Registration)
	if known {
		r.count(key)
		return latest
	}
	r.record(key)
	for _, found := range all[registrationRow](r.txn, tableRegistrations, byIDPrefix, registrationPrefix(node, id)) {
		if latest == nil || found.Registration.Service.ModifyIndex > latest.Service.ModifyIndex {
			latest = &found.Registration
		}
	}
	r.rows[key] = latest
	return latest
}

// Registrations returns the instances of a name without their health.
func (r *Reader) Registrations(name string) []*Registration {
	r.record(Key{topic: topicRegistered, name: Fold(name)})
	var list []*Registration
	for _, found := range all[registrationRow](r.txn, tableRegistrations, byName, Fold(name)) {
		list = append(list, &found.Registration)
	}
	return list
}

// Proxies returns the proxies and gateways with a service ID, which is unique only per node.
func (r *Reader) Proxies(id string) []*Registration {
	r.record(Key{topic: topicProxyID, name: id})
	var list []*Registration
	for _, found := range all[registrationRow](r.txn, tableRegistrations, byProxyID, id) {
		latest := r.Registration(found.Registration.Node, id)
		if latest == &found.Registration {
			list = append(list, latest)
		}
	}
	return list
}

// AllProxies returns every proxy and gateway, by ID.
func (r *Reader) AllProxies() []*Registration {
	var list []*Registration
	for _, found := range all[registrationRow](r.txn, tableRegistrations, byProxyID) {
		if r.Registration(found.Registration.Node, found.ProxyID) == &found.Registration {
			list = append(list, &found.Registration)
		}
	}
	return list
}

// MayRead reports whether the tokens of a scope may read a service, and whether Consul has been asked yet.
// The empty scope reads everything. Rights cover no peer's service, so no other scope reads one.
func (r *Reader) MayRead(scope string, service mesh.ServiceID) (allowed, known bool) {
	if scope == "" {
		return true, true
	}
	if service.Peer != "" {
		return false, true
	}
	r.record(rightsKey(scope, service.Datacenter, service.Name))
	if !service.IsLocal() {
		r.record(Key{topic: topicRemoteName, scope: service.Datacenter, name: Fold(service.Name)})
	}
	found := first[valueRow](r.txn, tableValues, Key{topic: topicRights, scope: scope}.id())
	if found == nil {
		return false, false
	}
	return found.Value.(Rights)[service.Datacenter].MayRead(Fold(service.Name))
}

// Host returns the addresses of a hostname, all of one family.
func (r *Reader) Host(name string) Lookup[[]netip.Addr] {
	return required[Lookup[[]netip.Addr]](r, Key{topic: TopicHost, name: Fold(name)})
}

// Remote returns the instances of a service of another datacenter or a peer, or with inMesh those that take its mTLS
// calls.
func (r *Reader) Remote(service mesh.ServiceID, inMesh bool) Lookup[[]*api.ServiceEntry] {
	switch {
	case service.Peer != "" && inMesh:
		found := r.Import(service)
		return Lookup[[]*api.ServiceEntry]{Value: found.Value.Instances, Answered: found.Answered, Err: found.Err}
	case service.Peer != "":
		return required[Lookup[[]*api.ServiceEntry]](r, importKey(TopicPlainImport, service))
	}
	key := Key{topic: TopicRemote, scope: service.Datacenter, name: Fold(service.Name)}
	if inMesh {
		key.topic = TopicRemoteMesh
	}
	return required[Lookup[[]*api.ServiceEntry]](r, key)
}

// Query returns the mesh instances that a prepared query selects.
func (r *Reader) Query(datacenter, name string) Lookup[[]*api.ServiceEntry] {
	return required[Lookup[[]*api.ServiceEntry]](r, Key{topic: TopicQuery, scope: datacenter, name: name})
}

// QueryTarget returns the service that a prepared query leads to.
func (r *Reader) QueryTarget(datacenter, name string) Lookup[QueryTarget] {
	return required[Lookup[QueryTarget]](r, Key{topic: TopicQueryTarget, scope: datacenter, name: name})
}

// AgentProbes returns the checks of a node as its agent knows them.
func (r *Reader) AgentProbes(node, address string) Lookup[[]Probe] {
	return required[Lookup[[]Probe]](r, Key{topic: TopicAgent, scope: address, name: Fold(node)})
}

// ChainIPs returns the virtual IPs that Consul 1.16 and later show in a service's discovery chain.
func (r *Reader) ChainIPs(service string) ChainIPs {
	return settled[ChainIPs](r, Key{topic: TopicChainIP, name: service}).Value
}
