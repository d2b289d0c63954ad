package edit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

const useHTTP = "set its Protocol to http, http2 or grpc in service-defaults"

// chain walks one service's discovery chain for what Consul refuses.
type chain struct {
	*central
	service string
	// first is the first service that the walk has met, whose protocol all others must speak. A splitter's own does
	// not count.
	first string
	// needsHTTP is the router or the splitter, if any, that the chain has.
	needsHTTP string
	// exported is set for a service that peers may call.
	exported bool
	// splitting holds the splitters on the way to the current one, and checked those that are done.
	splitting []string
	checked   map[string]bool
}

// target is where a part of a chain sends calls.
type target struct {
	service    string
	subset     string
	datacenter string
	peer       string
}

// movedTo returns a target with some parts replaced. A subset belongs to its service, and does not follow to another.
func (t target) movedTo(to target) target {
	if to.service != "" && to.service != t.service {
		t.service = to.service
		t.subset = ""
	}
	t.subset = cmp.Or(to.subset, t.subset)
	t.datacenter = cmp.Or(to.datacenter, t.datacenter)
	t.peer = cmp.Or(to.peer, t.peer)
	return t
}

// checkChain returns the service whose protocol is the chain's.
func checkChain(c *central, service string, exported bool) (speaker string, err error) {
	walk := &chain{central: c, service: service, exported: exported, checked: map[string]bool{}}
	err = walk.route()
	speaker = cmp.Or(walk.first, service)
	if err == nil && walk.needsHTTP != "" && !isHTTP(c.protocolOf(speaker)) {
		err = fmt.Errorf("calls to %q would pass a %s, but %q would speak %s; %s",
			service, walk.needsHTTP, speaker, c.speech(speaker), useHTTP)
	}
	return speaker, err
}

func (c *chain) route() error {
	router := entryOf[api.ServiceRouterConfigEntry](c.central, api.ServiceRouter, c.service)
	if router != nil {
		c.needsHTTP = api.ServiceRouter
		c.first = c.service
	}
	err := each(orZero(router).Routes, func(route api.ServiceRoute) error {
		to := orZero(route.Destination)
		return c.enter(target{service: cmp.Or(to.Service, c.service), subset: to.ServiceSubset})
	})
	return firstError(err, c.enter(target{service: c.service}))
}

// enter follows a service's splitter, unless a subset has been chosen.
func (c *chain) enter(to target) error {
	splitter := entryOf[api.ServiceSplitterConfigEntry](c.central, api.ServiceSplitter, to.service)
	switch {
	case splitter == nil || to.subset != "":
		return c.resolve(to)
	case slices.Contains(c.splitting, to.service):
		return loop("splitters", append(c.splitting, to.service))
	case c.checked[to.service]:
		return nil
	}
	c.needsHTTP = cmp.Or(c.needsHTTP, api.ServiceSplitter)
	c.splitting = append(c.splitting, to.service)
	err := each(splitter.Splits, func(split api.ServiceSplit) error {
		next := target{service: cmp.Or(split.Service, to.service), subset: split.ServiceSubset}
		if next.service == to.service {
			return c.resolve(next)
		}
		return c.enter(next)
	})
	c.splitting = c.splitting[:len(c.splitting)-1]
	c.checked[to.service] = true
	return err
}

func loop(what string, services []string) error {
	return fmt.Errorf("the %s would form a loop: %s", what, strings.Join(services, " -> "))
}

// resolve follows a service's resolver. A target of a failover does not fail over again.
func (c *chain) resolve(to target) error {
	to, resolver, err := c.redirect(to)
	if err != nil {
		return err
	}
	failover, found := resolver.Failover[to.subset]
	if !found {
		failover = resolver.Failover[wildcard]
	}
	return each(failoverTargets(failover), func(other target) error {
		_, _, err := c.redirect(to.movedTo(other))
		return err
	})
}

func failoverTargets(failover api.ServiceResolverFailover) (targets []target) {
	for _, t := range failover.Targets {
		targets = append(targets, target{t.Service, t.ServiceSubset, t.Datacenter, t.Peer})
	}
	own := target{service: failover.Service, subset: failover.ServiceSubset}
	for _, datacenter := range failover.Datacenters {
		targets = append(targets, own.movedTo(target{datacenter: datacenter}))
	}
	if len(targets) == 0 && own != (target{}) {
		return []target{own}
	}
	return targets
}

// redirect returns where the redirects and default subsets lead, and the resolver there.
func (c *chain) redirect(to target) (target, *api.ServiceResolverConfigEntry, error) {
	var passed []target
	var names []string
	for to.peer == "" {
		names = append(names, to.service)
		if slices.Contains(passed, to) {
			return to, nil, loop("redirects", names)
		}
		passed = append(passed, to)
		if err := c.checkProtocol(to); err != nil {
			return to, nil, err
		}
		resolver := entryOrEmpty[api.ServiceResolverConfigEntry](c.central, api.ServiceResolver, to.service)
		redirect := orZero(resolver.Redirect)
		next := to.movedTo(target{redirect.Service, redirect.ServiceSubset, redirect.Datacenter, redirect.Peer})
		if next == to {
			next.subset = cmp.Or(to.subset, resolver.DefaultSubset)
		}
		if next == to {
			return to, resolver, c.checkTarget(to, resolver)
		}
		to = next
	}
	// Only the peer knows its service.
	return to, &api.ServiceResolverConfigEntry{}, nil
}

func (c *chain) checkProtocol(to target) error {
	c.first = cmp.Or(c.first, to.service)
	if c.protocolOf(to.service) == c.protocolOf(c.first) {
		return nil
	}
	return fmt.Errorf("calls to %q would involve %q speaking %s and %q speaking %s; give both one protocol",
		c.service, c.first, c.speech(c.first), to.service, c.speech(to.service))
}

func (c *chain) checkTarget(to target, resolver *api.ServiceResolverConfigEntry) error {
	_, hasSubset := resolver.Subsets[to.subset]
	steers := resolver.Redirect != nil || len(resolver.Subsets) > 0 || len(resolver.Failover) > 0
	isRemote := to.datacenter != "" && to.datacenter != c.state.Cluster().Datacenter
	return firstError(
		refuseIf(to.subset != "" && !hasSubset,
			"calls to %q would lead to the subset %q of %q, which no service-resolver would define",
			c.service, to.subset, to.service),
		refuseIf(steers && c.serviceDefaults(to.service).ExternalSNI != "",
			"%q would have an ExternalSNI, so its service-resolver cannot have a redirect, subsets or a failover",
			to.service),
		refuseIf(c.exported && isRemote,
			"%q would be exported to a peer, so its calls cannot be redirected or fail over to the datacenter %q",
			c.service, to.datacenter),
	)
}
