package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

// When our token loses a right, Consul leaves rows out of its answers as if they had been deleted. This file tells the
// two apart, so that such a loss is an outage and the Store keeps what it has.

const (
	probeEvery = time.Second
	// maxQuestions bounds what one answer makes us ask. A loss of rights shows in any of the rows that it hides.
	maxQuestions = 16
)

// question asks Consul whether our token may still read one thing. It returns a *setupError if not.
type question func(context.Context) error

// readWhole calls read, and returns an error in place of an answer that lacks something only because ACLs hide it.
// Dropped returns a question about each thing that we hold and an answer lacks.
func readWhole[T any](
	m *Mirror, options *api.QueryOptions, read func(*api.QueryOptions) (T, *api.QueryMeta, error),
	dropped func(T) []question,
) (T, *api.QueryMeta, error) {
	ctx := options.Context()
	now := (&api.QueryOptions{Datacenter: options.Datacenter}).WithContext(ctx)
	answer, meta, err := read(options)
	if err == nil && isStreamed(meta) && m.mayBeFiltered(meta) && len(dropped(answer)) > 0 {
		answer, meta, err = read(now)
	}
	if err != nil || !m.mayBeFiltered(meta) {
		return answer, meta, err
	}
	questions := dropped(answer)
	if len(questions) == 0 {
		return answer, meta, nil
	}
	for _, ask := range questions[:min(len(questions), maxQuestions)] {
		if err := ask(ctx); err != nil {
			return answer, meta, err
		}
	}
	// A blocking query keeps the rights that it began with, and those may have been restored since.
	return read(now)
}

func isStreamed(meta *api.QueryMeta) bool { return meta.QueryBackend == api.QueryBackendStreaming }

// mayBeFiltered reports whether ACLs may have left something out of an answer. Consul does not say so in a streamed
// one, nor to the anonymous token.
func (m *Mirror) mayBeFiltered(meta *api.QueryMeta) bool {
	if m.config.Token == "" {
		return meta.ResultsFilteredByACLs || m.aclsDeny.Load()
	}
	return meta.ResultsFilteredByACLs || isStreamed(meta)
}

// readEntry reports whether a config entry exists. Consul refuses to say unless the token may read it.
func (m *Mirror) readEntry(kind, name string, options *api.QueryOptions) (exists bool, err error) {
	_, _, err = m.client.ConfigEntries().Get(kind, name, options)
	if acl.StatusOf(err).Code == http.StatusNotFound {
		return false, nil
	}
	return err == nil, err
}

func (m *Mirror) aboutEntry(kind, name string) question {
	return func(ctx context.Context) error {
		_, err := m.readEntry(kind, name, withContext(ctx))
		what := fmt.Sprintf("%s %q", kind, name)
		if kind == api.ExportedServices {
			what = "the exports"
		}
		needsMeshRead := func(k state.EntryKind) bool { return k.Name == kind && k.NeedsMeshRead }
		switch {
		case !acl.IsDenied(err):
			return err
		case slices.ContainsFunc(state.EntryKinds(), needsMeshRead):
			return cmp.Or(m.allRightsLost(ctx), rightLostOf(what, `mesh = "read"`))
		}
		return m.rightsLost(ctx, what)
	}
}

// aboutService goes by the service's defaults, which take the same right as its instances.
func (m *Mirror) aboutService(datacenter, name string) question {
	return func(ctx context.Context) error {
		if !fitsInURL(name) {
			return nil
		}
		options := &api.QueryOptions{Datacenter: datacenter}
		_, err := m.readEntry(api.ServiceDefaults, name, options.WithContext(ctx))
		if acl.IsDenied(err) {
			return m.rightsLost(ctx, fmt.Sprintf("the service %q", name))
		}
		return err
	}
}

func (m *Mirror) aboutNode(datacenter, name string) question {
	return func(ctx context.Context) error {
		options := &api.QueryOptions{Datacenter: datacenter}
		node, meta, err := m.client.Catalog().Node(name, options.WithContext(ctx))
		if err == nil && node == nil && meta.ResultsFilteredByACLs {
			return m.rightsLost(ctx, fmt.Sprintf("the node %q", name))
		}
		return err
	}
}

// droppedInstances returns the questions about the instances that a list no longer has.
func (m *Mirror) droppedInstances(before, after []*api.ServiceEntry) (questions []question) {
	kept := make(map[instanceID]bool, len(after))
	for _, instance := range after {
		kept[idOf(instance)] = true
	}
	for _, instance := range before {
		if !kept[idOf(instance)] {
			datacenter := instance.Node.Datacenter
			questions = append(questions,
				m.aboutService(datacenter, instance.Service.Service),
				m.aboutNode(datacenter, instance.Node.Node))
		}
	}
	return questions
}

// rightsLost returns the error for something that the token can no longer read, or for all that it lacks if that is
// more.
func (m *Mirror) rightsLost(ctx context.Context, what string) error {
	return cmp.Or(m.allRightsLost(ctx), rightLost(what))
}

// allRightsLost returns an error if the token cannot even read Consul's own servers.
func (m *Mirror) allRightsLost(ctx context.Context) error {
	_, _, err := m.servers(ctx)
	if lost, ok := errors.AsType[*setupError](err); ok {
		return lost
	}
	return nil
}

// isRefused reports whether a query has failed for our token's rights.
func isRefused(err error) bool {
	_, lacksRights := errors.AsType[*setupError](err)
	return lacksRights || acl.IsRefusal(err)
}

func rightLost(what string) error { return rightLostOf(what, readPolicy) }

func rightLostOf(what, policy string) error {
	return &setupError{
		kind:  servicesUnreadable,
		cause: "the token for Consul can no longer read " + what,
		fix:   "give it the policy " + policy + " with no narrower deny, or restart xds to go on without that",
	}
}

// probe notices within a second what no blocking query does: that our token's policy was emptied or repaired, and that
// the agent has no connections left for its other clients. For the second it needs a connection of its own.
func (m *Mirror) probe(ctx context.Context) {
	rights := failure{outage: m.outage, queryName: "servers"}
	for await.Tick(ctx, probeEvery) {
		client := m.unpooledClient
		if m.transport.http2.Load() {
			client = m.client
		}
		servers, _, err := client.Health().Service("consul", "", false, withContext(ctx))
		if err == nil && len(servers) == 0 {
			_, _, err = m.servers(ctx)
		}
		// The watches report any other error.
		if isRefused(err) {
			rights.report(err)
		} else if err == nil {
			rights.end(ctx)
		}
	}
}
