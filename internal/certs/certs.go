// Package certs keeps a service's leaf certificate and the mesh's roots in a folder, for apps that have no Envoy. It
// gets them from the server over SDS, so it needs no Consul agent, and a rotation reaches it in the safe order.
package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/cenkalti/backoff/v5"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	secretservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/mesh"
)

// Options say whose files to keep, and where they come from.
type Options struct {
	Identity string
	NodeID   string
	Dir      string
	// Server is a gRPC target.
	Server string
	// Access is called for each connection, so that a renewed token or CA file takes effect.
	Access func() (token string, security credentials.TransportCredentials, err error)
	// Once ends the work when both files have been written.
	Once   bool
	Logger *slog.Logger
}

// keeper holds what outlasts a connection.
type keeper struct {
	Options
	// written holds the version of each secret that is on disk.
	written map[string]string
	retry   *backoff.ExponentialBackOff
	// lastCause is why the last stream failed, until another has brought something.
	lastCause string
}

// Keep writes the files, and renews them until ctx ends. Until they have been written, it returns what waiting will
// not cure. After that it keeps trying, since the app may run on them for days.
func Keep(ctx context.Context, options Options) error {
	if err := makeDir(options.Dir); err != nil {
		return err
	}
	k := &keeper{Options: options, written: map[string]string{}, retry: backoff.NewExponentialBackOff()}
	k.retry.InitialInterval = 100 * time.Millisecond
	k.retry.MaxInterval = 5 * time.Second
	for {
		err := k.follow(ctx)
		if ctx.Err() == nil {
			if err == nil || !k.hasBoth() && !mayPass(err) {
				return plain(err)
			}
			if cause := plain(err).Error(); cause != k.lastCause {
				k.lastCause = cause
				k.Logger.Warn("no certificates are coming; retrying", "cause", cause)
			}
		}
		if !await.Sleep(ctx, k.retry.NextBackOff()) {
			return k.stopped(ctx)
		}
	}
}

// stopped is the outcome when ctx has ended.
func (k *keeper) stopped(ctx context.Context) error {
	if !k.Once {
		return nil
	}
	cause := cmp.Or(k.lastCause, "the server has sent none; xds status says what it waits for")
	return fmt.Errorf("no certificates were written (%w): %s", context.Cause(ctx), cause)
}

func mayPass(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.ResourceExhausted || code == codes.Internal
}

// plain leaves out gRPC's wrapping.
func plain(err error) error {
	if s, ok := status.FromError(err); ok && err != nil {
		return errors.New(s.Message())
	}
	return err
}

func (k *keeper) hasBoth() bool {
	return k.written[mesh.LeafSecret] != "" && k.written[mesh.RootsSecret] != ""
}

// follow runs one stream. It returns nil only when Once is done.
func (k *keeper) follow(ctx context.Context) error {
	token, security, err := k.Access()
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient(k.Server,
		grpc.WithTransportCredentials(security),
		grpc.WithNoProxy(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 10 * time.Second}))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx = metadata.AppendToOutgoingContext(ctx, "x-consul-token", token)
	stream, err := secretservicev3.NewSecretDiscoveryServiceClient(conn).DeltaSecrets(ctx)
	if err != nil {
		return err
	}
	request := k.firstRequest()
	for {
		// Recv says why a Send has failed.
		_ = stream.Send(request)
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if err := k.take(ctx, response); err != nil {
			return err
		}
		if k.Once && k.hasBoth() {
			return nil
		}
		k.retry.Reset()
		k.lastCause = ""
		request = &discoveryv3.DeltaDiscoveryRequest{ResponseNonce: response.GetNonce()}
	}
}

func (k *keeper) firstRequest() *discoveryv3.DeltaDiscoveryRequest {
	own := map[string]any{"identity": k.Identity, "services": []any{}}
	fields, _ := structpb.NewStruct(map[string]any{"xds": own}) // a name that is not UTF-8 is refused before
	return &discoveryv3.DeltaDiscoveryRequest{
		Node:                    &corev3.Node{Id: k.NodeID, UserAgentName: mesh.CertsAgent, Metadata: fields},
		ResourceNamesSubscribe:  []string{mesh.RootsSecret, mesh.LeafSecret},
		InitialResourceVersions: maps.Clone(k.written),
	}
}

// take writes the secrets of a response, the roots first.
func (k *keeper) take(ctx context.Context, response *discoveryv3.DeltaDiscoveryResponse) error {
	if len(response.GetRemovedResources()) > 0 {
		return errors.New("the server has no certificates, since Consul's service mesh is off")
	}
	for _, name := range []string{mesh.RootsSecret, mesh.LeafSecret} {
		for _, resource := range response.GetResources() {
			if resource.GetName() != name {
				continue
			}
			secret := &tlsv3.Secret{}
			if err := resource.GetResource().UnmarshalTo(secret); err != nil {
				return err
			}
			if err := k.write(ctx, secret); err != nil {
				return err
			}
			k.written[name] = resource.GetVersion()
		}
	}
	return nil
}

func (k *keeper) write(ctx context.Context, secret *tlsv3.Secret) error {
	if leaf := secret.GetTlsCertificate(); leaf != nil {
		chain := leaf.GetCertificateChain().GetInlineString()
		certificates := mesh.ParseCertificates(chain)
		if len(certificates) == 0 {
			return errors.New("the server has sent a leaf that is no certificate")
		}
		_, err := replace(k.Dir, mesh.LeafFile, chain, leaf.GetPrivateKey().GetInlineString())
		if err == nil {
			k.Logger.Info("wrote the leaf", "identity", k.Identity, "expires", certificates[0].NotAfter)
		}
		return err
	}
	changed, err := replace(k.Dir, mesh.RootsFile, secret.GetValidationContext().GetTrustedCa().GetInlineString())
	if err != nil {
		return err
	}
	k.Logger.Info("wrote the roots")
	if changed && !k.Once {
		// The ACK lets others present leaves of a new root, so it waits until the app has read the file again.
		await.Sleep(ctx, mesh.RereadFiles+time.Second)
	}
	return nil
}
