package state

import (
	"reflect"

	"github.com/hashicorp/go-memdb"
)

const (
	tableInstances     = "instances"
	tableServices      = "services"
	tableRegistrations = "registrations"
	tableEntries       = "entries"
	tableMentions      = "mentions"
	tableValues        = "values"
	tableHistory       = "history"

	byID          = "id"
	byIDPrefix    = byID + "_prefix"
	byDestination = "destination"
	byVirtualIP   = "virtual"
	byName        = "name"
	byProxyID     = "proxy"
	byKind        = "kind"
	byMeshGateway = "gateway"
	byEntry       = "entry"
)

func schema() *memdb.DBSchema {
	field := func(index, name string) *memdb.IndexSchema {
		return &memdb.IndexSchema{Name: index, AllowMissing: true, Indexer: &memdb.StringFieldIndex{Field: name}}
	}
	list := func(index, name string) *memdb.IndexSchema {
		return &memdb.IndexSchema{Name: index, AllowMissing: true, Indexer: &memdb.StringSliceFieldIndex{Field: name}}
	}
	gateways := &memdb.IndexSchema{Name: byMeshGateway, Indexer: &memdb.BoolFieldIndex{Field: "HasMeshGateway"}}
	tables := map[string][]*memdb.IndexSchema{
		tableInstances:     {list(byDestination, "Destinations"), list(byVirtualIP, "VirtualIPs"), gateways},
		tableServices:      {field(byVirtualIP, "VirtualIP")},
		tableRegistrations: {field(byName, "Name"), field(byProxyID, "ProxyID")},
		tableEntries:       {field(byKind, "Kind")},
		tableMentions:      {field(byEntry, "EntryID")},
		tableValues:        nil,
		tableHistory:       nil,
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

// first returns the row with an ID, or nil.
func first[R any](txn *memdb.Txn, table, id string) *R {
	found, err := txn.First(table, byID, id)
	must(err)
	r, _ := found.(*R)
	return r
}

// all returns the rows that match on an index, in its order.
func all[R any](txn *memdb.Txn, table, index string, args ...any) []*R {
	it, err := txn.Get(table, index, args...)
	must(err)
	var rows []*R
	for found := it.Next(); found != nil; found = it.Next() {
		rows = append(rows, found.(*R))
	}
	return rows
}

// put writes a row only if it differs: Consul often wakes a query to give the same answer.
func put[R any](txn *memdb.Txn, table, id string, r *R) {
	if !reflect.DeepEqual(first[R](txn, table, id), r) {
		must(txn.Insert(table, r))
	}
}

func remove(txn *memdb.Txn, table, id string) {
	_, err := txn.DeleteAll(table, byID, id)
	must(err)
}
