package ads

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/snapshot"
)

// adviseAfter is when Envoy gives up waiting and reports itself ready, with no listeners.
const adviseAfter = 15 * time.Second

// admission is who a stream turned out to be. Its fields fill in as far as the client gets.
type admission struct {
	session *identity.Session
	node    nodes.Key
	lease   *identity.Lease
	// proxies follows the registrations with the client's ID, and proxy is the one that was chosen.
	proxies *snapshot.Watch[[]nodes.Proxy]
	proxy   nodes.Proxy
	// relayed is why Consul serves the client, if it does. Need follows that reason if it can pass.
	relayed string
	need    *snapshot.Watch[mesh.Problem]
	// changed wakes for both watches.
	changed chan struct{}
}

// admit checks the token before anything else, and holds a stream in silence while its registration is not there yet.
func (st *stream) admit(ctx context.Context) (a *admission, err error) {
	a = &admission{changed: make(chan struct{}, 1)}
	if st.client.id == "" && st.client.own == nil {
		return a, status.Error(codes.InvalidArgument, "the first request has neither node.id nor node.metadata.xds")
	}
	st.enter(Waiting, "this server is not in sync with Consul")
	select {
	case <-ctx.Done():
		return a, context.Cause(ctx)
	case <-st.server.store.Synced():
	}
	if err = st.server.await(ctx, func(s *consulState) bool { return !s.stale }); err != nil {
		return a, err
	}
	st.enter(Waiting, "Consul has not confirmed its token yet")
	if a.session, err = st.server.authority.Open(ctx, string(st.client.token), st.end); err != nil {
		return a, err
	}
	if st.client.own != nil {
		a.node = *st.client.own
	} else if err = st.findProxy(ctx, a); err != nil {
		return a, err
	}
	a.node.Scope = a.session.Scope()
	if err = st.chooseRelay(ctx, a); err != nil || a.relayed != "" {
		return a, err
	}
	if service := a.node.Identity().Name; service != "" {
		st.enter(Waiting, "Consul has not signed its certificate yet")
		a.lease, err = a.session.ActAs(ctx, service, st.inbox.leafChanged)
	}
	return a, err
}

func (st *stream) findProxy(ctx context.Context, a *admission) (err error) {
	a.proxies = st.server.cache.WatchProxies(st.client.id, (&inbox{wake: a.changed}).poke)
	advise := time.NewTimer(adviseAfter)
	defer advise.Stop()
	reason := "no proxy in the catalog has its node.id as service ID"
	if !st.unconfigured {
		reason += ", so it keeps its last intentions, and no deny reaches it"
	}
	for {
		if found := a.candidates(st.client); len(found) > 0 {
			a.proxy, err = choose(ctx, a.session, st.client, found)
			a.node = a.proxy.Key()
			st.identified(a.proxy)
			return err
		}
		st.enter(Waiting, reason)
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-a.changed:
		case <-advise.C:
			st.log.Warn("a stream is waiting: no proxy in the catalog has its node.id as service ID", "node_name", st.client.nodeName,
				"fix", "register a sidecar or gateway with that ID, or for an Envoy of your own add node.metadata.xds to its bootstrap")
		}
	}
}

func (a *admission) candidates(c client) []nodes.Proxy {
	found := a.proxies.Get()
	if found == nil {
		return nil
	}
	return c.onItsNode(*found)
}

// choose picks among the proxies with one ID. Those that the token may not write do not count, so that nobody can
// make another's ID ambiguous.
func choose(ctx context.Context, session *identity.Session, c client, found []nodes.Proxy) (nodes.Proxy, error) {
	var writable []nodes.Proxy
	verdicts := map[mesh.ServiceID]error{}
	for _, p := range found {
		err, asked := verdicts[p.Identity]
		if !asked {
			err = session.MayWrite(ctx, p.Identity.Name)
			verdicts[p.Identity] = err
		}
		if _, denied := errors.AsType[*identity.DeniedError](err); err != nil && !denied {
			return p, err
		} else if !denied {
			writable = append(writable, p)
		}
	}
	if len(writable) == 0 {
		return found[0], verdicts[found[0].Identity]
	}
	if here := slices.DeleteFunc(slices.Clone(writable), func(p nodes.Proxy) bool { return !c.isAt(p) }); len(here) == 1 {
		writable = here
	}
	p := writable[0]
	if len(writable) > 1 {
		return p, status.Errorf(codes.FailedPrecondition,
			"%d nodes have a proxy with the ID %q, such as %q and %q; set node.metadata.node_name (consul connect envoy -node-name)",
			len(writable), p.ID, p.ConsulNode, writable[1].ConsulNode)
	}
	return p, nil
}

// stay returns when the stream must end. A client that was taken for another node's proxy, because its own was not in
// the catalog yet, is asked to reconnect once that appears.
func (a *admission) stay(ctx context.Context, c client) error {
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-a.changed:
		}
		if a.relayed != "" && a.need != nil && !a.need.Get().NeedsConsul {
			return errChoiceChanged()
		}
		if !c.isAt(a.proxy) && slices.ContainsFunc(a.candidates(c), func(p nodes.Proxy) bool {
			return c.isAt(p) && p.Identity == a.proxy.Identity && p.ConsulNode != a.proxy.ConsulNode
		}) {
			return status.Error(codes.Unavailable, "a proxy with this ID was registered at the client's address")
		}
	}
}

func (a *admission) source(st *stream) *source {
	keys := &keyring{
		session: a.session, notify: st.inbox.leafChanged, report: st.server.cache.Reporter(st.client.id), leaves: map[string]*leafSource{},
	}
	if a.lease != nil {
		keys.leaves[mesh.LeafSecret] = &leafSource{lease: a.lease}
	}
	return &source{cache: st.server.cache, inbox: &st.inbox, node: a.node, endpoints: map[string]endpointsWatch{}, keys: keys}
}

func (a *admission) close() {
	a.proxies.Close()
	a.need.Close()
	if a.session != nil {
		a.session.Close()
	}
}
