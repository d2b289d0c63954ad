package state

import (
	"net/netip"
	"slices"

	"github.com/hashicorp/go-memdb"
)

// maxDeparted bounds what churn leaves behind.
const maxDeparted = 1000

// departedServices holds the name and the virtual IP of the last services to leave, oldest first. A redirect that takes
// a service's place can be written, or arrive, just after its last sidecar has gone. The write transaction guards it.
type departedServices []departedService

type departedService struct {
	name      string
	virtualIP netip.Addr
}

// record takes in the changes of a transaction.
func (d *departedServices) record(changes memdb.Changes) {
	for _, c := range changes {
		gone, wasService := c.Before.(*serviceRow)
		if wasService && c.Deleted() && gone.Service.VirtualIP.IsValid() {
			*d = append(*d, departedService{name: gone.Service.Name, virtualIP: gone.Service.VirtualIP})
		}
	}
	*d = (*d)[max(len(*d)-maxDeparted, 0):]
}

// restore gives their addresses back to those that now have a chain, unless another service has had them since.
func (d departedServices) restore(txn *memdb.Txn) {
	seen := map[string]bool{}
	for _, service := range slices.Backward(d) {
		name, ip := Fold(service.name), service.virtualIP.String()
		isLastOwner := !seen[ip]
		seen[ip] = true
		if !isLastOwner || !hasChain(txn, name) || len(all[serviceRow](txn, tableServices, byVirtualIP, ip)) > 0 {
			continue
		}
		if first[serviceRow](txn, tableServices, name) == nil {
			putSummary(txn, name, Service{Name: service.name, VirtualIP: service.virtualIP})
		}
	}
}
