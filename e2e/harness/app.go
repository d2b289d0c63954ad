package harness

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

// App is a small server that says who it is and what it was sent.
type App struct {
	Name string
	Port int
	// Requests counts the HTTP requests that reached it.
	Requests atomic.Int64
}

// Seen is an HTTP app's answer.
type Seen struct {
	App, Method, Path, Host, Proto string
	Header                         http.Header `json:",omitempty"`
	BodyBytes                      int64       `json:",omitempty"`
}

// Listen opens an address on the host until cleanup. An address that starts with / is a unix socket.
func (h Host) Listen(t T, address string) (listener net.Listener) {
	t.Helper()
	var err error
	h.Do(func() {
		listener, err = new(net.ListenConfig).Listen(context.Background(), networkOf(address), address)
	})
	Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func newApp(name string, listener net.Listener) *App {
	app := &App{Name: name}
	if address, ok := listener.Addr().(*net.TCPAddr); ok {
		app.Port = address.Port
	}
	return app
}

// HTTPApp serves on a free loopback port.
func HTTPApp(t T, name string) *App { return ServeHTTP(t, name, Host{}.Listen(t, Local(FreePort(t)))) }

// TCPApp serves on a free loopback port.
func TCPApp(t T, name string) *App { return ServeTCP(name, Host{}.Listen(t, Local(FreePort(t)))) }

// ServeHTTP speaks HTTP/1.1, HTTP/2 and gRPC's health service. The query parameters sleep and status shape an answer,
// and after an upgrade it acts as ServeTCP does.
func ServeHTTP(t T, name string, listener net.Listener) *App {
	app, rpc := newApp(name, listener), grpc.NewServer()
	healthv1.RegisterHealthServer(rpc, health.NewServer())
	server := &http.Server{Protocols: &http.Protocols{}, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		app.Requests.Add(1)
		switch {
		case strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc"):
			rpc.ServeHTTP(w, r)
		case r.Header.Get("Upgrade") != "":
			if conn, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
				fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
				app.echo(conn, buffered)
			}
		default:
			app.answer(w, r)
		}
	})}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return app
}

func (a *App) answer(w http.ResponseWriter, r *http.Request) {
	size, _ := io.Copy(io.Discard, r.Body)
	if d, err := time.ParseDuration(r.URL.Query().Get("sleep")); err == nil {
		select {
		case <-r.Context().Done():
		case <-time.After(d):
		}
	}
	if status, err := strconv.Atoi(r.URL.Query().Get("status")); err == nil {
		w.WriteHeader(status)
	}
	_ = json.NewEncoder(w).Encode(Seen{
		App: a.Name, Method: r.Method, Path: r.RequestURI, Host: r.Host, Proto: r.Proto, Header: r.Header, BodyBytes: size,
	})
}

// ServeTCP answers each line with the app's name.
func ServeTCP(name string, listener net.Listener) *App {
	app := newApp(name, listener)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go app.echo(conn, conn)
		}
	}()
	return app
}

func (a *App) echo(conn net.Conn, lines io.Reader) {
	defer conn.Close()
	for scanner := bufio.NewScanner(lines); scanner.Scan(); {
		fmt.Fprintln(conn, a.Name)
	}
}
