package ads

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
)

// Fallback is Consul's own xDS server, for the proxies that xds cannot serve in full.
type Fallback struct {
	// Address is the server's as it was given, and Target that in gRPC's form.
	Address     string
	Target      string
	Credentials credentials.TransportCredentials
	// Only, if set, gives the services to serve. It returns the same Canary for as long as that has not changed.
	Only func() *Canary
	// ServeClassic serves the Envoys of mesh.ClassicEnvoy too.
	ServeClassic bool
	// ServeNewer serves the proxies that use what only a newer Consul has.
	ServeNewer bool

	connections consulConnections
}

// relaysClassic reports whether a client is relayed for the age of its Envoy, though we could serve it.
func (f *Fallback) relaysClassic(c *client) bool {
	return f != nil && !f.ServeClassic && c.version.profile() == mesh.ClassicEnvoy
}

// Reason returns why a proxy with these Problems is relayed whatever its Envoy, or "".
func (f *Fallback) Reason(p nodes.Proxy, problems []mesh.Problem) string {
	switch {
	case !p.Served:
		return unservedKind(p)
	case f.Only != nil && !f.Only().Includes(p.Identity.Name):
		return notInCanary
	}
	for _, problem := range problems {
		if problem.NeedsConsul {
			return relayReasonOf(problem)
		}
	}
	return ""
}

func relayReasonOf(problem mesh.Problem) string { return problem.Subject.Text + ": " + problem.Cause }

// Check opens a stream that asks for nothing, which Consul ends without complaint.
func (f *Fallback) Check(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	consul, err := f.open(ctx, "")
	if err == nil {
		_ = consul.CloseSend() // it never fails
		_, err = consul.Recv()
	}
	if err == nil || errors.Is(err, io.EOF) {
		return nil
	}
	return errors.New(status.Convert(err).Message())
}

// accepts reports whether a stream could be relayed, which none can if f is nil. Consul speaks only delta ADS, and only
// to registered proxies.
func (f *Fallback) accepts(v variant, c client) bool {
	return f != nil && v.delta && v.isAggregated() && c.own == nil
}

// open starts a stream that lasts as long as ctx.
func (f *Fallback) open(ctx context.Context, token string) (consulStream, error) {
	return f.connections.stream(ctx, f.Target, f.Credentials, token)
}

// whyUnservable returns why xds can send a client nothing at all, or "".
func whyUnservable(c *client, p nodes.Proxy) string {
	switch {
	case c.own == nil && !p.Served:
		return unservedKind(p)
	case c.version.tooOld():
		return fmt.Sprintf("Envoy %s is older than 1.%d, the oldest that xds can configure", c.version, OldestEnvoy)
	}
	return ""
}

func unservedKind(p nodes.Proxy) string { return "xds does not serve proxies of the kind " + p.Kind }

// unservableError refuses a client that cannot be relayed, if whyUnservable gave a reason.
func unservableError(c *client, reason string) error {
	switch {
	case reason == "":
		return nil
	case c.version.tooOld():
		return status.Error(codes.FailedPrecondition, reason+"; upgrade it, or for a sidecar or gateway set --fallback")
	}
	return status.Error(codes.Unimplemented, reason+"; set --fallback, or point this one at Consul's own gRPC port")
}
