package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// Service is all that is known about one, but for its calls, which the Map has.
type Service struct {
	// Name, Peer and Datacenter are as in a MapService.
	Name       string `json:"name"`
	Peer       string `json:"peer,omitempty"`
	Datacenter string `json:"datacenter,omitempty"`
	// Kind is that of its proxies, unless they are sidecars.
	Kind      string        `json:"kind,omitempty"`
	Protocol  mesh.Protocol `json:"protocol"`
	VirtualIP string        `json:"virtual_ip,omitempty"`
	// Entries holds the kinds of the config entries with its name.
	Entries []string `json:"entries"`
	// Instances are those that the Map counts, or for a service outside the mesh its own.
	Instances []Instance `json:"instances"`
	Proxies   []Proxy    `json:"proxies"`
	// Intentions are those to it and those from it, strongest first.
	Intentions   []Intention `json:"intentions"`
	DefaultAllow bool        `json:"default_allow"`
	// Problems are those of its connected proxies.
	Problems mesh.Problems `json:"problems"`
}

// Instance is one that takes a service's calls.
type Instance struct {
	ID string `json:"id"`
	// Name is as in a Proxy.
	Name    string `json:"name"`
	Node    string `json:"node"`
	Address string `json:"address"`
	Kind    string `json:"kind,omitempty"`
	Healthy bool   `json:"healthy"`
	Reason  string `json:"reason,omitempty"`
}

// Intention is one source of a service-intentions entry.
type Intention struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	// Action is allow, deny or permissions.
	Action      string   `json:"action"`
	Permissions []string `json:"permissions,omitempty"`
}

// Service takes a name as the Map has it.
func (in *Inspector) Service(ctx context.Context, name string) (Service, error) {
	view := in.glance(in.others(ctx))
	id := registeredID(view.state, strings.TrimSpace(name))
	if named := view.resolved.ServicesNamed(id.Name); len(named) > 0 && !view.exists(id) {
		id = named[0]
	}
	service := Service{
		Name:         resolve.DNSName(id),
		Peer:         id.Peer,
		Datacenter:   id.Datacenter,
		Protocol:     view.resolved.Protocol(id),
		Entries:      []string{},
		Instances:    []Instance{},
		Proxies:      []Proxy{},
		Intentions:   []Intention{},
		DefaultAllow: view.state.Cluster().DefaultAllow,
		Problems:     mesh.Problems{},
	}
	for _, intention := range view.resolved.IntentionsAround(id) {
		service.Intentions = append(service.Intentions, intentionRow(intention))
	}
	if !id.IsLocal() {
		return service, nil
	}
	for _, kind := range state.EntryKinds() {
		if view.state.Entry(kind.Name, id.Name) != nil {
			service.Entries = append(service.Entries, kind.Name)
		}
	}
	service.Proxies = view.proxiesOf(id.Name)
	isOneEnd := func(call resolve.Call) bool { return isSameService(call.From, id) || isSameService(call.To, id) }
	isKnown := view.exists(id) || len(service.Entries)+len(service.Proxies) > 0
	if !isKnown && !slices.ContainsFunc(view.declaredCalls(), isOneEnd) {
		return Service{}, notFound("service", id.Name, view.serviceNames())
	}
	service.Kind = kindOfService(service.Proxies)
	service.Problems.Add(problemsOf(service.Proxies)...)
	if ip := view.state.Service(id.Name).VirtualIP; ip.IsValid() {
		service.VirtualIP = ip.String()
	}
	instances := view.resolved.Instances(id)
	if instances.Total() == 0 {
		instances = view.resolved.BehindGateways(mesh.Target{Service: id.Folded()})
	}
	for _, instance := range instances.Failing {
		service.Instances = append(service.Instances, instanceRow(instance, "it "+view.whyFailing(instance, mesh.Target{})))
	}
	for _, instance := range instances.Healthy {
		service.Instances = append(service.Instances, instanceRow(instance, ""))
	}
	return service, nil
}

func kindOfService(proxies []Proxy) string {
	isSidecar := func(proxy Proxy) bool { return proxy.isKind(api.ServiceKindConnectProxy) }
	if len(proxies) == 0 || slices.ContainsFunc(proxies, isSidecar) {
		return ""
	}
	return proxies[0].Kind
}

func problemsOf(proxies []Proxy) (problems mesh.Problems) {
	for _, proxy := range proxies {
		problems.Add(proxy.stream.Problems()...)
	}
	return problems
}

func instanceRow(instance *api.ServiceEntry, failure string) Instance {
	service := instance.Service
	return Instance{
		ID:      service.ID,
		Name:    shortID(service),
		Node:    instance.Node.Node,
		Address: net.JoinHostPort(cmp.Or(service.Address, instance.Node.Address), strconv.Itoa(service.DefaultPort())),
		Kind:    string(service.Kind),
		Healthy: failure == "",
		Reason:  failure,
	}
}

func intentionRow(intention resolve.WrittenIntention) Intention {
	row := Intention{
		Source:      resolve.DNSName(intention.From),
		Destination: intention.To.Name,
		Action:      cmp.Or(intention.Action, "permissions"),
	}
	for _, rule := range intention.Rules {
		action := "deny"
		if rule.Allow {
			action = "allow"
		}
		row.Permissions = append(row.Permissions, fmt.Sprint(action, " ", cmp.Or(describeMatch(rule.Match), "every request")))
	}
	return row
}
