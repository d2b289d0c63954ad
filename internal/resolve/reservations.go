package resolve

import (
	"fmt"
	"reflect"

	"github.com/xds/xds/internal/mesh"
)

// reservations hands out what must be unique within one proxy: the addresses of its listeners, and the names of its
// clusters and route tables. The first feature to ask wins.
type reservations struct {
	addresses []reservedAddress
	clusters  map[string]*reservedCluster
	tables    map[string][]mesh.VirtualHost
	// aliases is nil unless the proxy needs them.
	aliases *aliases
}

type reservedAddress struct {
	address mesh.Address
	holder  mesh.Subject
}

// reservedCluster is what a name stands for. Whether the cluster is lazy is no part of that.
type reservedCluster struct {
	cluster    mesh.Cluster
	assignment mesh.Assignment
}

func newReservations() *reservations {
	return &reservations{
		clusters: map[string]*reservedCluster{},
		// A service may have the name of the public listener's table.
		tables: map[string][]mesh.VirtualHost{mesh.PublicRoutes: {}},
	}
}

// bind reserves an address for a listener, or reports why it cannot. Envoy would reject a second listener there.
func (r *reservations) bind(address mesh.Address, subject mesh.Subject, problems *mesh.Problems) bool {
	if taken := r.overlapping(address); taken != nil {
		problems.Report(mesh.AddressInUse, subject,
			fmt.Sprintf("%s already listens on %s", taken.holder, taken.address),
			"give one of them another port")
		return false
	}
	r.addresses = append(r.addresses, reservedAddress{address: address, holder: subject})
	return true
}

// overlapping returns the reservation that keeps a listener from an address, or nil.
func (r *reservations) overlapping(address mesh.Address) *reservedAddress {
	for i := range r.addresses {
		if r.addresses[i].address.Overlaps(address) {
			return &r.addresses[i]
		}
	}
	return nil
}

// nameCluster returns the name under which a cluster is served. When two callers of one service need different
// settings, the later one gets a prefix such as "2~", in the form that Consul's stats tags expect.
func (r *reservations) nameCluster(cluster mesh.Cluster, assignment mesh.Assignment) string {
	wanted := cluster.Name
	cluster.Lazy = false
	for n := 2; ; n++ {
		assignment.Name = cluster.Name
		holder := r.clusters[cluster.Name]
		if holder == nil {
			r.clusters[cluster.Name] = &reservedCluster{cluster: cluster, assignment: assignment}
			return cluster.Name
		}
		if reflect.DeepEqual(holder.cluster, cluster) && holder.assignment.Equal(assignment) {
			return cluster.Name
		}
		cluster.Name = fmt.Sprintf("%d~%s", n, wanted)
	}
}

// nameTable is nameCluster for a route table. It returns the table with its name.
func (r *reservations) nameTable(table mesh.RouteTable) mesh.RouteTable {
	wanted := table.Name
	for n := 2; ; n++ {
		holder, taken := r.tables[table.Name]
		if !taken || reflect.DeepEqual(holder, table.Hosts) {
			r.tables[table.Name] = table.Hosts
			return table
		}
		table.Name = fmt.Sprintf("%d~%s", n, wanted)
	}
}

// clusterNamed returns the cluster that holds a name, or nil.
func (r *reservations) clusterNamed(name string) *mesh.Cluster {
	if holder := r.clusters[name]; holder != nil {
		return &holder.cluster
	}
	return nil
}
