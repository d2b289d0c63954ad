// Command baseline serves the snapshots of xds in two other ways, for the benchmark to compare with. It checks no
// tokens, and gives every proxy the same leaf.
package main

import (
	"context"
	"flag"
	"log"
	"net"

	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
	"github.com/xds/xds/translate"
)

// source is the same mirror and cache as in xds.
type source struct {
	*snapshot.Cache
	leaf *resource.Resource
}

func main() {
	kind := flag.String("kind", "stock", "stock or floor")
	address := flag.String("listen", "", "address for xDS")
	flag.Parse()

	ctx := context.Background()
	config := api.DefaultConfig()
	store := state.NewStore()
	mirror := must(catalog.NewMirror(config, (*catalog.Store)(store), catalog.Options{}))
	go func() { log.Fatal(mirror.Run(ctx)) }()
	s := source{Cache: snapshot.New((*catalog.Store)(store), snapshot.Options{})}
	go s.Run(ctx)
	<-store.Synced()

	leaf, _, err := must(api.NewClient(config)).Agent().ConnectCALeaf("baseline", nil)
	must(leaf, err)
	pair := mesh.Leaf{CertPEM: leaf.CertPEM, KeyPEM: mesh.Secret(leaf.PrivateKeyPEM)}
	s.leaf = must(resource.New(translate.Leaf(mesh.LeafSecret, pair)))

	// Both get the settings of xds that save CPU and memory in gRPC itself. The write buffer is smaller, since these
	// hold one for every stream at once.
	options := []grpc.ServerOption{
		grpc.StaticStreamWindowSize(1 << 20),
		grpc.StaticConnWindowSize(1 << 20),
		grpc.WriteBufferSize(4 << 10),
	}
	var server *grpc.Server
	switch *kind {
	case "stock":
		server = newStock(s, options)
	case "floor":
		server = newFloor(s, options)
	default:
		log.Fatalf("-kind %q is not stock or floor", *kind)
	}
	listener := must(new(net.ListenConfig).Listen(ctx, "tcp", *address))
	log.Print("ready")
	log.Fatal(server.Serve(listener))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// nodeOf finds a registered proxy.
func (s source) nodeOf(id string) nodes.Key {
	changed := await.NewSignal()
	watch := s.WatchProxies(id, changed.Notify)
	defer watch.Close()
	for watch.Get() == nil || len(*watch.Get()) == 0 {
		<-changed
	}
	return (*watch.Get())[0].Key()
}
