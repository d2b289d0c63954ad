package diagnose

import (
	"cmp"
	"slices"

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

// followCluster also returns the target that takes a cluster's calls, if any does.
func (c proxyCall) followCluster(call clusterCall) (*meshCall, mesh.Target, Steps) {
	active, steps := c.findActiveTarget(call)
	inMesh, steps := c.checkInstances(call, active, steps)
	return inMesh, active.target, steps
}

// checkInstances goes on from findActiveTarget. The meshCall is nil if nothing more can be checked.
func (c proxyCall) checkInstances(call clusterCall, active activeTarget, steps Steps) (*meshCall, Steps) {
	config := c.source.config
	if c.source.Kind == grpcKind {
		found := c.checkGRPCCluster(call, active)
		if found.has(Broken) {
			return nil, found
		}
		steps = append(found, steps...)
	} else if c.source.Kind == ownKind && active.target.Mesh {
		steps = append(c.checkOwnTLS(call), steps...)
	}
	switch {
	case steps.has(Broken):
		return nil, steps
	case active.target.Mesh && active.target.Service.Peer != "":
		return nil, append(steps, c.beyondPeering(active.target.Service))
	}
	// Intentions are the same in every datacenter.
	service := registeredID(c.view.state, active.target.Service.Name)
	isLocal := active.target.Service.IsLocal()
	if problem, ok := findProblem(config.Problems, hasReason(mesh.MisspelledUpstream), concerns(service)); ok && isLocal {
		return nil, append(steps, brokenBy(stepInstances, problem))
	}
	if clusterNamed(config, call.cluster).Override.JSON != "" {
		step := unknownStep(stepInstances, "envoy_cluster_json replaces the cluster, and may lead elsewhere")
		steps.add(step.withFix("xds config " + ShellQuote(c.source.Name)))
	}
	steps.add(c.checkLocality(active.target)...)
	if !active.target.Mesh {
		steps.add(c.checkPlainCall(service, active.healthy))
		return nil, steps
	}
	return &meshCall{clusterCall: call, service: service, instances: active.healthy}, steps
}

func (c proxyCall) findActiveTarget(call clusterCall) (activeTarget, Steps) {
	// What arrives from another site is never passed on to a third.
	if legs := c.legsOf(call); c.caller.IsLocal() && slices.ContainsFunc(legs, leg.crossesBorder) {
		return c.checkLegs(call, legs)
	}
	active, step := c.checkHealth(stepInstances, c.source.config, call)
	return active, Steps{step}
}

// clusterNamed returns the zero Cluster if the proxy has none of that name.
func clusterNamed(config mesh.Proxy, name string) mesh.Cluster {
	for _, cluster := range config.Clusters {
		if cluster.Name == name {
			return cluster
		}
	}
	return mesh.Cluster{}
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
	return c.checkTargets(name, config, call, assignmentOf(config, call.cluster).Targets...)
}

// checkTargets is checkHealth for some of the cluster's targets, whose instances are dialled directly.
func (c proxyCall) checkTargets(
	name string, config mesh.Proxy, call clusterCall, targets ...mesh.Target,
) (activeTarget, Step) {
	assignment := mesh.Assignment{Targets: targets}
	endpoints, instanceAt := resolve.Instances(c.view.state, assignment)
	var failures []string
	for priority, target := range assignment.Targets {
		var healthy []*api.ServiceEntry
		for _, endpoint := range endpoints.Priorities[priority] {
			instance := instanceAt[endpoint.Address]
			if endpoint.Healthy {
				healthy = append(healthy, instance)
			} else {
				failures = append(failures, c.view.describeFailure(instance, target))
			}
		}
		if len(healthy) == 0 {
			continue
		}
		step := someHealthy(name, call, target, len(healthy), len(endpoints.Priorities[priority]))
		if priority > 0 {
			step.Text += ", and take the calls by failover"
		}
		return activeTarget{target: target, healthy: healthy}, step.listing(failures)
	}

	var primary mesh.Target
	if len(assignment.Targets) > 0 {
		primary = assignment.Targets[0]
	}
	switch {
	case len(failures) > 0:
		return activeTarget{}, noneHealthy(name, call, primary, failures)
	case len(endpoints.Problems) > 0:
		return activeTarget{}, brokenBy(name, endpoints.Problems[0])
	}
	return activeTarget{}, c.explainEmptyCluster(name, config, call, primary)
}

func someHealthy(name string, call clusterCall, target mesh.Target, healthy, total int) Step {
	return okStep(name, "%s%d of %d instances of %s are healthy", call.textPrefix, healthy, total, describeTarget(target))
}

func noneHealthy(name string, call clusterCall, target mesh.Target, failures []string) Step {
	const text = "%sno instance of %s is healthy: %s"
	return brokenStep(name, text, call.textPrefix, describeTarget(target), summarize(failures)).
		withFix("repair those instances; Consul has the checks' output: consul watch -type checks -state critical")
}

func noInstance(name string, call clusterCall, target mesh.Target) Step {
	step := brokenStep(name, "%sthere is no instance of %s", call.textPrefix, describeTarget(target))
	if target.Service.Peer != "" {
		return step.withFix("have the peer export it; one with a sidecar there goes by " + resolve.DNSName(target.Service))
	}
	return step.withFix("start one, or correct the subset's Filter, the tag or the query")
}

// explainEmptyCluster says why a cluster's first target selects no instance.
func (c proxyCall) explainEmptyCluster(name string, config mesh.Proxy, call clusterCall, target mesh.Target) Step {
	if target.Service.IsZero() {
		if problem, ok := c.emptyClusterProblem(config.Problems, call.cluster); ok {
			return brokenBy(name, problem)
		}
		target = mesh.Target{Service: c.view.serviceOfCluster(call.cluster), Mesh: true}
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
		return c.view.notInMesh(name, mesh.Local(service.Name))
	}
	return noInstance(name, call, target)
}

// emptyClusterProblem returns the Problem that most likely left a cluster with no target: one that names the cluster's
// service, or else the destination, or else any that can empty a cluster.
func (c proxyCall) emptyClusterProblem(problems []mesh.Problem, cluster string) (mesh.Problem, bool) {
	emptiesCluster := func(problem mesh.Problem) bool {
		codes := hasCode(mesh.Unreadable, mesh.BadChain, mesh.Unsupported, mesh.LookupFailed)
		return codes(problem) && problem.Reason != mesh.NotInGRPC
	}
	if problem, ok := findProblem(problems, emptiesCluster, concernsCluster(cluster)); ok {
		return problem, true
	}
	if problem, ok := findProblem(problems, emptiesCluster, concerns(c.to.service)); ok {
		return problem, true
	}
	if !c.view.exists(c.to.service) {
		return mesh.Problem{}, false
	}
	return findProblem(problems, emptiesCluster, func(problem mesh.Problem) bool {
		return problem.Subject.Kind != mesh.AboutPeer && problem.Subject.Service.Peer == ""
	})
}

// serviceOfCluster reads a cluster's name, which is a DNS name or in Consul's form.
func (v meshView) serviceOfCluster(cluster string) mesh.ServiceID {
	return mesh.Local(cmp.Or(v.readCluster(cluster).Service.Name, shortClusterName(cluster)))
}

func (v meshView) notInMesh(name string, service mesh.ServiceID) Step {
	step := brokenStep(name, "%q has no sidecar, native instance or terminating gateway", service.Name)
	if slices.ContainsFunc(v.proxiesOf(service.Name), Proxy.isServer) {
		return step.withFix("register its gRPC server with connect { native = true }")
	}
	return step.withFix("register it with connect { sidecar_service {} }, or link it to a terminating gateway")
}
