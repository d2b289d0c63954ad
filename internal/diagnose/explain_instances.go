package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

func assignmentOf(proxy mesh.Proxy, cluster string) mesh.Assignment {
	if i := slices.IndexFunc(proxy.Assignments, func(a mesh.Assignment) bool { return a.Name == cluster }); i >= 0 {
		return proxy.Assignments[i]
	}
	return mesh.Assignment{}
}

func (w *walk) checkInstances(l *leg) bool {
	target, ok := w.healthy(instancesStep, w.proxy, l)
	if !ok {
		return false
	}
	l.service = mesh.Local(w.r.Service(target.Service.Name).Name)
	if problem, found := findProblem(w.proxy.Problems, hasReason(mesh.MisspelledUpstream), concerns(l.service.Name)); found {
		return w.brokenBy(instancesStep, problem)
	}
	if slices.ContainsFunc(w.proxy.Clusters, func(c mesh.Cluster) bool { return c.Name == l.cluster && c.Override.JSON != "" }) {
		w.unknown(instancesStep, "xds config "+word(w.source.ID), "envoy_cluster_json replaces the cluster, and may lead elsewhere")
	}
	if l.done = !target.Mesh; l.done {
		w.ok(intentionStep, "the call goes straight to the app, without mTLS, so no intention applies")
	}
	return true
}

// healthy fills in the instances that take a leg's calls, and returns the target that selected them.
func (w *walk) healthy(step string, proxy mesh.Proxy, l *leg) (mesh.Target, bool) {
	assignment := assignmentOf(proxy, l.cluster)
	endpoints, origins := resolve.Instances(w.r, assignment)
	var failing []string
	for level, target := range assignment.Targets {
		l.instances = nil
		for _, e := range endpoints.Priorities[level] {
			if e.Healthy {
				l.instances = append(l.instances, origins[e.Address])
			} else {
				failing = append(failing, describeFailure(origins[e.Address], target))
			}
		}
		if len(l.instances) == 0 {
			continue
		}
		text := fmt.Sprintf("%s%d of %d instances of %s are healthy", l.share, len(l.instances), len(endpoints.Priorities[level]), describeTarget(target))
		if level > 0 {
			text += ", and take the calls by failover"
		}
		if len(failing) > 0 {
			text += "; " + few(failing)
		}
		return target, w.ok(step, "%s", text)
	}
	target := append(slices.Clip(assignment.Targets), mesh.Target{})[0]
	switch {
	case len(failing) > 0:
		return target, w.broken(step, "repair those instances; Consul has the checks' output: consul watch -type checks -state critical",
			"%sno instance of %s is healthy: %s", l.share, describeTarget(target), few(failing))
	case len(endpoints.Problems) > 0:
		return target, w.brokenBy(step, endpoints.Problems[0])
	}
	return target, w.noInstances(step, proxy, l, target)
}

func (w *walk) noInstances(step string, proxy mesh.Proxy, l *leg, target mesh.Target) bool {
	if target.Service.IsZero() {
		// Something emptied the cluster. Its Problem most likely names the service.
		emptied := hasCode(mesh.Unreadable, mesh.BadChain, mesh.Unsupported, mesh.LookupFailed)
		problem, found := findProblem(proxy.Problems, emptied, concernsCluster(l.cluster))
		if !found {
			problem, found = findProblem(proxy.Problems, emptied, concerns(w.destination))
		}
		if !found && w.exists(w.destination) {
			problem, found = findProblem(proxy.Problems, emptied)
		}
		if found {
			return w.brokenBy(step, problem)
		}
		target = mesh.Target{Service: mesh.Local(shortName(l.cluster)), Mesh: true}
		if service, ok := resolve.ServiceOfCluster(l.cluster); ok {
			target.Service = mesh.Local(service)
		}
	}
	switch service := w.r.Service(target.Service.Name); {
	case !target.Service.IsLocal() || target.Query != "":
	case !service.Registered && len(service.Providers) == 0:
		return w.broken(step, "start it, or correct the name", "%sConsul has no instance of %q%s", l.share, service.Name,
			suggestion(service.Name, slices.DeleteFunc(w.serviceNames(), func(name string) bool { return name == service.Name })))
	case target.Mesh && !w.mesh.InMesh(mesh.Local(service.Name)):
		return w.notInMesh(step, service.Name)
	}
	return w.broken(step, "start one, or correct the subset's Filter, the tag or the query", "%sthere is no instance of %s", l.share, describeTarget(target))
}

func (w *walk) notInMesh(step, service string) bool {
	return w.broken(step, "register it with connect { sidecar_service {} }, or link it to a terminating gateway",
		"%q has no sidecar, native instance or terminating gateway", service)
}

func describeTarget(t mesh.Target) string {
	text := strconv.Quote(cmp.Or(t.Service.Name, t.Host))
	for _, part := range [][2]string{{" in datacenter ", t.Service.Datacenter}, {" with the tag ", t.Tag}, {" where ", t.Filter}, {" from the query ", t.Query}} {
		if part[1] != "" {
			text += part[0] + part[1]
		}
	}
	return text
}

func describeFailure(instance *api.ServiceEntry, target mesh.Target) string {
	var checks []string
	for _, check := range instance.Checks {
		if check.Status != api.HealthPassing && (check.Status != api.HealthWarning || target.OnlyPassing) {
			checks = append(checks, strconv.Quote(cmp.Or(check.Name, check.CheckID)))
		}
	}
	if len(checks) == 0 {
		return fmt.Sprintf("%q on %q has the weight 0", instance.Service.ID, instance.Node.Node)
	}
	return fmt.Sprintf("%q on %q fails %s", instance.Service.ID, instance.Node.Node, strings.Join(checks, " and "))
}
