package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// describeFailure says why an instance takes no calls.
func (v meshView) describeFailure(instance *api.ServiceEntry, target mesh.Target) string {
	return fmt.Sprintf("%q on %q %s", shortID(instance.Service), instance.Node.Node, v.whyFailing(instance, target))
}

func (v meshView) describeFailures(instances []*api.ServiceEntry, target mesh.Target) (failures []string) {
	for _, instance := range instances {
		failures = append(failures, v.describeFailure(instance, target))
	}
	return failures
}

func (v meshView) whyFailing(instance *api.ServiceEntry, target mesh.Target) string {
	var failing []string
	for _, check := range failingChecks(instance, target) {
		if check.Type == "alias" {
			failing = append(failing, v.describeAlias(instance, check, target))
		} else {
			failing = append(failing, quoteCheck(check))
		}
	}
	if len(failing) == 0 {
		return "has the weight 0"
	}
	return "fails " + strings.Join(failing, " and ")
}

func failingChecks(instance *api.ServiceEntry, target mesh.Target) api.HealthChecks {
	return filter(instance.Checks, func(check *api.HealthCheck) bool {
		isTolerated := check.Status == api.HealthWarning && !target.OnlyPassing
		return check.Status != api.HealthPassing && !isTolerated
	})
}

func quoteCheck(check *api.HealthCheck) string {
	return strconv.Quote(cmp.Or(check.Name, check.CheckID))
}

// describeAlias names the checks behind an alias check. The catalog does not say what one follows, but a sidecar's
// follows its app.
func (v meshView) describeAlias(instance *api.ServiceEntry, alias *api.HealthCheck, target mesh.Target) string {
	proxy := instance.Service.Proxy
	if proxy == nil || proxy.DestinationServiceID == "" || !v.isLocal(instance) {
		return "the alias check " + quoteCheck(alias) + ", which follows another service's checks"
	}
	app := v.instanceOn(instance.Node.Node, proxy.DestinationServiceID)
	if app == nil {
		const text = "%s, since its app %q is not registered on that node"
		return fmt.Sprintf(text, quoteCheck(alias), proxy.DestinationServiceID)
	}
	var behind []string
	for _, check := range failingChecks(app, target) {
		// The node's checks are the sidecar's too.
		if check.ServiceID != "" {
			behind = append(behind, quoteCheck(check))
		}
	}
	if len(behind) == 0 {
		return "the alias check " + quoteCheck(alias) + ", though its app's own checks pass"
	}
	return "its app's check " + strings.Join(behind, " and ")
}

// instanceOn returns a local instance with its health, or nil.
func (v meshView) instanceOn(node, id string) *api.ServiceEntry {
	registration := v.state.Registration(node, id)
	if registration == nil {
		return nil
	}
	// They are sorted, and one name may have thousands.
	instances := v.state.Instances(registration.Service.Service)
	i, _ := slices.BinarySearchFunc(instances, registration, func(e *api.ServiceEntry, r *state.Registration) int {
		return cmp.Or(cmp.Compare(e.Node.Node, r.Node), cmp.Compare(e.Service.ID, r.Service.ID))
	})
	return instances[i]
}
