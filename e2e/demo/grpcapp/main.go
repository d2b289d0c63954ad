// Command grpcapp is the gRPC service of the demo, on the stock library. As a server it answers every method with its
// name. As a client it makes a call for each HTTP request, to xds:///HOST, so that curl can drive it.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	xdscredentials "google.golang.org/grpc/credentials/xds"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/xds"
	"google.golang.org/protobuf/types/known/emptypb"
)

func main() {
	name := flag.String("name", "app", "name to answer with")
	plain := flag.String("serve", "", "address of a server that knows nothing of xDS")
	native := flag.String("native", "", "address of a server that gets its mTLS and intentions over xDS")
	front := flag.String("listen", "", "address that takes HTTP requests, and makes a gRPC call for each")
	flag.Parse()

	answer := grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if err := stream.SetHeader(metadata.Pairs("app", *name)); err != nil {
			return err
		}
		return stream.SendMsg(&emptypb.Empty{})
	})
	switch {
	case *plain != "":
		log.Fatal(grpc.NewServer(answer).Serve(must(net.Listen("tcp", *plain))))
	case *native != "":
		options := xdscredentials.ServerOptions{FallbackCreds: insecure.NewCredentials()}
		server := must(xds.NewGRPCServer(answer, grpc.Creds(must(xdscredentials.NewServerCredentials(options)))))
		log.Fatal(server.Serve(must(net.Listen("tcp", *native))))
	}
	handler := &caller{channels: map[string]*grpc.ClientConn{}}
	server := &http.Server{Addr: *front, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// caller keeps a channel for each target.
type caller struct {
	mu       sync.Mutex
	channels map[string]*grpc.ClientConn
}

func (c *caller) channel(host string) (_ *grpc.ClientConn, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.channels[host] == nil {
		// Without these credentials gRPC would ignore a cluster's TLS.
		options := xdscredentials.ClientOptions{FallbackCreds: insecure.NewCredentials()}
		security := must(xdscredentials.NewClientCredentials(options))
		c.channels[host], err = grpc.NewClient("xds:///"+host, grpc.WithTransportCredentials(security))
	}
	return c.channels[host], err
}

// ServeHTTP takes the path as the method, and passes on the headers that start with X-.
func (c *caller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 20*time.Second)
	defer cancel()
	for name, values := range r.Header {
		if strings.HasPrefix(name, "X-") {
			ctx = metadata.AppendToOutgoingContext(ctx, name, values[0])
		}
	}
	method := r.URL.Path
	if method == "/" {
		method = "/demo.App/Who"
	}
	var header metadata.MD
	channel, err := c.channel(r.Host)
	if err == nil {
		err = channel.Invoke(ctx, method, &emptypb.Empty{}, &emptypb.Empty{}, grpc.Header(&header))
	}
	switch status.Code(err) {
	case codes.OK:
		_ = json.NewEncoder(w).Encode(map[string]string{"App": strings.Join(header["app"], "")}) // the client has left
	case codes.PermissionDenied:
		http.Error(w, err.Error(), http.StatusForbidden)
	case codes.DeadlineExceeded:
		http.Error(w, err.Error(), http.StatusGatewayTimeout)
	default:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}
