package ads

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
)

// Fallback is Consul's own xDS server, for the proxies that xds cannot serve in full.
type Fallback struct {
	// Target is in gRPC's form.
	Target      string
	Credentials credentials.TransportCredentials
	// Only, if set, says which services to serve. The rest are relayed.
	Only func(service string) bool
}

// Reason returns why a proxy with these Problems is relayed whatever its Envoy, or "".
func (f *Fallback) Reason(p nodes.Proxy, problems []mesh.Problem) string {
	switch {
	case !p.Served:
		return unservedKind(p)
	case f.Only != nil && !f.Only(p.Identity.Name):
		return "its service does not match --only"
	}
	for _, problem := range problems {
		if problem.NeedsConsul {
			return problem.Subject + ": " + problem.Cause
		}
	}
	return ""
}

func unservedKind(p nodes.Proxy) string { return "xds does not serve proxies of the kind " + p.Kind }

// mayRelay is false for what Consul would not serve: it speaks only delta ADS, and only to registered proxies.
func (st *stream) mayRelay() bool {
	return st.server.options.Fallback != nil && st.wire.delta && st.wire.only == "" && st.client.own == nil
}

// unfit returns why a client can be sent nothing at all, or "".
func (st *stream) unfit(a *admission) string {
	switch {
	case st.client.own == nil && !a.proxy.Served:
		return unservedKind(a.proxy)
	case st.client.version.tooOld():
		return fmt.Sprintf("Envoy %s is older than 1.%d, the oldest that xds can configure", st.client.version, OldestEnvoy)
	}
	return ""
}

// chooseRelay sets a.relayed if Consul must serve the client, and returns an error if nobody can.
func (st *stream) chooseRelay(ctx context.Context, a *admission) error {
	unfit := st.unfit(a)
	switch {
	case !st.mayRelay() && unfit == "":
		return nil
	case !st.mayRelay() && !st.client.version.tooOld():
		return status.Error(codes.Unimplemented, unfit+"; set --fallback, or point this one at Consul's own gRPC port")
	case !st.mayRelay():
		return status.Error(codes.FailedPrecondition, unfit+"; upgrade it, or for a sidecar or gateway set --fallback")
	case unfit != "":
		a.relayed = unfit
		return nil
	}
	fallback := st.server.options.Fallback
	if a.relayed = fallback.Reason(a.proxy, nil); a.relayed != "" {
		return nil
	}
	a.need = st.server.cache.WatchNeed(a.node, (&inbox{wake: a.changed}).poke)
	for a.need.Get() == nil {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-a.changed:
		}
	}
	if a.relayed = fallback.Reason(a.proxy, []mesh.Problem{*a.need.Get()}); a.relayed == "" {
		// From here on the stream's own snapshots tell.
		a.need.Close()
	}
	return nil
}

// serveRelayed relays a stream for as long as the reason for that lasts.
func (st *stream) serveRelayed(ctx context.Context, a *admission, first request) error {
	st.enter(Relayed, a.relayed)
	st.log.Info("relaying a proxy to Consul", "reason", a.relayed)
	go func() { st.end(a.stay(ctx, st.client)) }()
	return st.relay(ctx, first.delta, a.session.Secret(), a.proxy.ConsulNode)
}

func errChoiceChanged() error {
	return status.Error(codes.Unavailable, "the choice between serving this proxy and relaying it to Consul has changed")
}
