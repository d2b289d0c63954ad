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

// meshCall is a clusterCall that reaches healthy instances over mTLS.
type meshCall struct {
	clusterCall
	// service is the one at which the call ends, after redirects and failover.
	service mesh.ServiceID
	// instances are the healthy sidecars, terminating gateways and native instances. There is at least one.
	instances []*api.ServiceEntry
}

// checkInstances judges the endpoints of one of the source's clusters. The meshCall is nil if nothing more can be
// checked.
func (c proxyCall) checkInstances(call clusterCall) (*meshCall, Steps) {
	config := c.source.config
	active, health := c.checkHealth(stepInstances, config, call)
	steps := Steps{health}
	if steps.has(Broken) {
		return nil, steps
	}
	service := registeredID(c.view.state, active.target.Service.Name)
	if problem, ok := findProblem(config.Problems, hasReason(mesh.MisspelledUpstream), concerns(service)); ok {
		return nil, append(steps, brokenBy(stepInstances, problem))
	}
	isOverridden := slices.ContainsFunc(config.Clusters, func(cluster mesh.Cluster) bool {
		return cluster.Name == call.cluster && cluster.Override.JSON != ""
	})
	if isOverridden {
		step := unknownStep(stepInstances, "envoy_cluster_json replaces the cluster, and may lead elsewhere")
		steps.add(step.withFix("xds config " + shellQuote(c.source.ID)))
	}
	if !active.target.Mesh {
		steps.add(okStep(stepIntention, "the call goes straight to the app, without mTLS, so no intention applies"))
		return nil, steps
	}
	return &meshCall{clusterCall: call, service: service, instances: active.healthy}, steps
}

// assignmentOf returns the zero Assignment if the proxy has none for the cluster.
func assignmentOf(config mesh.Proxy, cluster string) mesh.Assignment {
	for _, assignment := range config.Assignments {
		if assignment.Name == cluster {
			return assignment
		}
	}
	return mesh.Assignment{}
}

// activeTarget is the first target of a cluster that has healthy instances, and so takes its calls.
type activeTarget struct {
	target  mesh.Target
	healthy []*api.ServiceEntry
}

// checkHealth finds the active target of a cluster of the source or of a gateway. The step is broken if there is none.
func (c proxyCall) checkHealth(name string, config mesh.Proxy, call clusterCall) (activeTarget, Step) {
	assignment := assignmentOf(config, call.cluster)
	endpoints, instanceAt := resolve.Instances(c.view.state, assignment)
	var failures []string
	for priority, target := range assignment.Targets {
		var healthy []*api.ServiceEntry
		for _, endpoint := range endpoints.Priorities[priority] {
			instance := instanceAt[endpoint.Address]
			if endpoint.Healthy {
				healthy = append(healthy, instance)
			} else {
				failures = append(failures, describeFailure(instance, target))
			}
		}
		if len(healthy) == 0 {
			continue
		}
		step := okStep(name, "%s%d of %d instances of %s are healthy",
			call.textPrefix, len(healthy), len(endpoints.Priorities[priority]), describeTarget(target))
		if priority > 0 {
			step.Text += ", and take the calls by failover"
		}
		if len(failures) > 0 {
			step.Text += "; " + summarize(failures)
		}
		return activeTarget{target: target, healthy: healthy}, step
	}

	var primary mesh.Target
	if len(assignment.Targets) > 0 {
		primary = assignment.Targets[0]
	}
	switch {
	case len(failures) > 0:
		const fix = "repair those instances; Consul has the checks' output: consul watch -type checks -state critical"
		step := brokenStep(name, "%sno instance of %s is healthy: %s",
			call.textPrefix, describeTarget(primary), summarize(failures))
		return activeTarget{}, step.withFix(fix)
	case len(endpoints.Problems) > 0:
		return activeTarget{}, brokenBy(name, endpoints.Problems[0])
	}
	return activeTarget{}, c.explainEmptyCluster(name, config, call, primary)
}

// explainEmptyCluster says why a cluster's first target selects no instance.
func (c proxyCall) explainEmptyCluster(name string, config mesh.Proxy, call clusterCall, target mesh.Target) Step {
	if target.Service.IsZero() {
		if problem, ok := c.emptyClusterProblem(config.Problems, call.cluster); ok {
			return brokenBy(name, problem)
		}
		target = mesh.Target{Service: serviceOfCluster(call.cluster), Mesh: true}
	}
	service := c.view.state.Service(target.Service.Name)
	inLocalCatalog := target.Service.IsLocal() && target.Query == ""
	switch {
	case inLocalCatalog && !service.Registered && len(service.Providers) == 0:
		others := slices.DeleteFunc(c.view.serviceNames(), func(other string) bool { return other == service.Name })
		suggestion := didYouMean(service.Name, others)
		return brokenStep(name, "%sConsul has no instance of %q%s", call.textPrefix, service.Name, suggestion).
			withFix("start it, or correct the name")
	case inLocalCatalog && target.Mesh && !c.view.resolved.InMesh(mesh.Local(service.Name)):
		return notInMesh(name, mesh.Local(service.Name))
	}
	return brokenStep(name, "%sthere is no instance of %s", call.textPrefix, describeTarget(target)).
		withFix("start one, or correct the subset's Filter, the tag or the query")
}

// emptyClusterProblem returns the Problem that most likely left a cluster with no target: one that names the cluster's
// service, or else the destination, or else any that can empty a cluster.
func (c proxyCall) emptyClusterProblem(problems []mesh.Problem, cluster string) (mesh.Problem, bool) {
	emptiesCluster := hasCode(mesh.Unreadable, mesh.BadChain, mesh.Unsupported, mesh.LookupFailed)
	if problem, ok := findProblem(problems, emptiesCluster, concernsCluster(cluster)); ok {
		return problem, true
	}
	if problem, ok := findProblem(problems, emptiesCluster, concerns(c.to.service)); ok {
		return problem, true
	}
	if !c.view.exists(c.to.service) {
		return mesh.Problem{}, false
	}
	return findProblem(problems, emptiesCluster)
}

// serviceOfCluster reads a cluster's name, which is a DNS name or in Consul's form.
func serviceOfCluster(cluster string) mesh.ServiceID {
	if service, ok := resolve.ServiceOfCluster(cluster); ok {
		return mesh.Local(service)
	}
	return mesh.Local(shortClusterName(cluster))
}

func notInMesh(name string, service mesh.ServiceID) Step {
	return brokenStep(name, "%q has no sidecar, native instance or terminating gateway", service.Name).
		withFix("register it with connect { sidecar_service {} }, or link it to a terminating gateway")
}

// describeFailure says why an instance takes no calls.
func describeFailure(instance *api.ServiceEntry, target mesh.Target) string {
	var failing []string
	for _, check := range instance.Checks {
		isTolerated := check.Status == api.HealthWarning && !target.OnlyPassing
		if check.Status != api.HealthPassing && !isTolerated {
			failing = append(failing, strconv.Quote(cmp.Or(check.Name, check.CheckID)))
		}
	}
	if len(failing) == 0 {
		return fmt.Sprintf("%q on %q has the weight 0", instance.Service.ID, instance.Node.Node)
	}
	return fmt.Sprintf("%q on %q fails %s", instance.Service.ID, instance.Node.Node, strings.Join(failing, " and "))
}
