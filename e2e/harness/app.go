package harness

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"
)

// App is a small server that says who it is and what it was sent.
type App struct {
	Name string
	Port int
	// Requests counts the HTTP requests that reached it.
	Requests atomic.Int64
	// Unwell makes it answer 503, or UNAVAILABLE.
	Unwell atomic.Bool
	// Stop closes an HTTP app's port and connections.
	Stop func()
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

// ServeHTTP speaks HTTP/1.1, HTTP/2 and gRPC. The query parameters sleep and status shape an answer, and after an
// upgrade it acts as ServeTCP does.
func ServeHTTP(t T, name string, listener net.Listener) *App {
	app := newApp(name, listener)
	rpc := grpc.NewServer(grpc.UnknownServiceHandler(app.answerCall))
	healthv1.RegisterHealthServer(rpc, health.NewServer())
	server := &http.Server{Protocols: &http.Protocols{}, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		app.Requests.Add(1)
		switch isGRPC := strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc"); {
		case isGRPC && app.Unwell.Load():
			// gRPC retries only a call that has failed in its first headers.
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set("Grpc-Status", strconv.Itoa(int(codes.Unavailable)))
		case isGRPC:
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
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	app.Stop = func() { _ = server.Close() }
	t.Cleanup(app.Stop)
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
	if a.Unwell.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
	} else if status, err := strconv.Atoi(r.URL.Query().Get("status")); err == nil {
		w.WriteHeader(status)
	}
	_ = json.NewEncoder(w).Encode(Seen{
		App: a.Name, Method: r.Method, Path: r.RequestURI, Host: r.Host, Proto: r.Proto, Header: r.Header, BodyBytes: size,
	})
}

// answerCall answers any gRPC method with the app's name. The method Hang waits for the caller to give up.
func (a *App) answerCall(_ any, stream grpc.ServerStream) error {
	if method, _ := grpc.Method(stream.Context()); strings.HasSuffix(method, "/Hang") {
		<-stream.Context().Done()
	}
	return errors.Join(stream.SetHeader(metadata.Pairs("app", a.Name)), stream.SendMsg(&emptypb.Empty{}))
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
