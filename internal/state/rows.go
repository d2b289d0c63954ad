package state

import (
	"net/netip"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-memdb"
)

// Service summarises a service name. It changes far less often than the instances do.
type Service struct {
	// Name is spelled as it was registered.
	Name string
	// Registered is set when instances carry this name, and Plain when some of those are not proxies or gateways.
	Registered, Plain bool
	// Tags holds the tags of those instances, in lower case.
	Tags []string
	// Providers are the lower-case names under which its sidecars and native instances are registered.
	Providers []string
	// Identities are the spellings that those providers have in their certificates.
	Identities []string
	// VirtualIP is the address that Consul assigned. It outlasts the providers that showed it, until another
	// service is seen with it.
	VirtualIP netip.Addr
	// Claimed holds the addresses of its providers' "virtual" tags.
	Claimed []netip.Addr
	// Direct is set when the registration of one of its sidecars sets DialedDirectly.
	Direct bool
}

// Registration is an instance without its health.
type Registration struct {
	Node        string
	NodeAddress string
	Service     *api.AgentService
	// Probes are its HTTP and gRPC checks, as far as the catalog knows them.
	Probes []Probe
}

// Cluster describes the Consul cluster itself.
type Cluster struct {
	Datacenter   string
	DefaultAllow bool
	// ChainIPs is set from Consul 1.16 on, which gives virtual IPs to services that are only config entries.
	ChainIPs bool
}

// Roots is the mesh's certificate authority.
type Roots struct {
	TrustDomain string
	// PEM holds every trusted root, and ActivePEM the one that signs new leaves.
	PEM, ActivePEM string
}

// Lookup is the state of something that is fetched only while it is wanted.
type Lookup[T any] struct {
	// Value is the last good answer.
	Value T
	// Answered is set once there has been a good answer.
	Answered bool
	// Err is why the latest attempt failed. With neither Err nor Answered, the first attempt is slow.
	Err string
}

// QueryTarget is the service that a prepared query last led to.
type QueryTarget struct {
	Service, Datacenter string
}

// Rights says which services a token may read, by datacenter and lower-case name. The local datacenter is "".
// A name that is absent has not been asked about yet.
type Rights = map[string]map[string]bool

const (
	tableInstances     = "instances"
	tableServices      = "services"
	tableRegistrations = "registrations"
	tableEntries       = "entries"
	tableValues        = "values"

	byID          = "id"
	byDestination = "destination"
	byVirtualIP   = "virtual"
	byName        = "name"
	byProxyID     = "proxy"
	byKind        = "kind"
)

// row is a stored value. Rows are never changed in place.
type row interface{ keys() []Key }

type instancesRow struct {
	ID   string
	List []*api.ServiceEntry
	// Destinations are the services that these instances stand for in the mesh.
	Destinations []string
	VirtualIPs   []string
}

func (r *instancesRow) keys() []Key { return []Key{{topic: topicInstances, name: r.ID}} }

type serviceRow struct {
	ID, VirtualIP string
	Service       Service
}

func (r *serviceRow) keys() []Key { return []Key{{topic: topicService, name: r.ID}} }

type registrationRow struct {
	// ID includes Name: an instance that moves to another name exists under both until both are refetched.
	ID, Name string
	// ProxyID is empty for an instance that is no proxy.
	ProxyID      string
	Registration Registration
}

func (r *registrationRow) keys() []Key {
	keys := []Key{registrationKey(r.Registration.Node, r.Registration.Service.ID), {topic: topicRegistered, name: r.Name}}
	if r.ProxyID != "" {
		keys = append(keys, Key{topic: topicProxyID, name: r.ProxyID})
	}
	return keys
}

func registrationKey(node, id string) Key {
	return Key{topic: topicRegistration, scope: fold(node), name: fold(id)}
}

type entryRow struct {
	ID, Kind string
	Entry    api.ConfigEntry
}

func (r *entryRow) keys() []Key { return []Key{entryKey(r.Kind, r.Entry.GetName())} }

func entryKey(kind, name string) Key { return Key{topic: topicEntry, scope: kind, name: fold(name)} }

type valueRow struct {
	ID    string
	Key   Key
	Value any
}

func (r *valueRow) keys() []Key { return []Key{r.Key} }

func schema() *memdb.DBSchema {
	field := func(index, name string) *memdb.IndexSchema {
		return &memdb.IndexSchema{Name: index, AllowMissing: true, Indexer: &memdb.StringFieldIndex{Field: name}}
	}
	list := func(index, name string) *memdb.IndexSchema {
		return &memdb.IndexSchema{Name: index, AllowMissing: true, Indexer: &memdb.StringSliceFieldIndex{Field: name}}
	}
	tables := map[string][]*memdb.IndexSchema{
		tableInstances:     {list(byDestination, "Destinations"), list(byVirtualIP, "VirtualIPs")},
		tableServices:      {field(byVirtualIP, "VirtualIP")},
		tableRegistrations: {field(byName, "Name"), field(byProxyID, "ProxyID")},
		tableEntries:       {field(byKind, "Kind")},
		tableValues:        nil,
	}
	db := &memdb.DBSchema{Tables: map[string]*memdb.TableSchema{}}
	for name, indexes := range tables {
		table := &memdb.TableSchema{Name: name, Indexes: map[string]*memdb.IndexSchema{
			byID: {Name: byID, Unique: true, Indexer: &memdb.StringFieldIndex{Field: "ID"}},
		}}
		for _, index := range indexes {
			table.Indexes[index.Name] = index
		}
		db.Tables[name] = table
	}
	return db
}

// must is for memdb calls, which fail only when the schema and the code disagree.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func first[R any](txn *memdb.Txn, table, id string) *R {
	found, err := txn.First(table, byID, id)
	must(err)
	r, _ := found.(*R)
	return r
}

func all[R any](txn *memdb.Txn, table, index string, args ...any) []*R {
	it, err := txn.Get(table, index, args...)
	must(err)
	var rows []*R
	for found := it.Next(); found != nil; found = it.Next() {
		rows = append(rows, found.(*R))
	}
	return rows
}
