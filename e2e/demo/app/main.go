// Command app is the service of the demo. It says who it is, or with -call passes each request on.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"
)

func main() {
	name := flag.String("name", "app", "name to answer with")
	address := flag.String("listen", "127.0.0.1:8080", "address to listen on")
	next := flag.String("call", "", "HOST:PORT that gets every request but those for /health")
	dns := flag.String("dns", "", "HOST:PORT of the DNS server for that host")
	flag.Parse()

	answer := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]string{"App": *name, "Path": r.RequestURI}) // the client has left
	})
	mux := http.NewServeMux()
	mux.Handle("/health", answer)
	if *next == "" {
		mux.Handle("/", answer)
	} else {
		mux.Handle("/", caller(*next, *dns))
	}
	server := &http.Server{Addr: *address, Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

// caller passes each request on to next.
func caller(next, dns string) http.Handler {
	dialer := &net.Dialer{Timeout: 5 * time.Second}
	if dns != "" {
		dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, dns)
		}
		dialer.Resolver = &net.Resolver{PreferGo: true, Dial: dial}
	}
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: next}) },
		// With a connection for each call, a change to the mesh shows at once.
		Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true},
	}
}
