package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/status"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/e2e/oracle"
)

// The same Envoys run twice, first from Consul and then from xds, and get the same calls.
func TestOracleTraffic(t *testing.T) {
	if !isolated(t) {
		return
	}
	o := newOracleMesh(t)
	calls := o.calls(t)
	var seen oracle.Seen

	fleet := o.startEnvoys(t, o.GRPC, nil)
	fromConsul := makeCalls(t, fleet, calls, func(c oracleCall) string { return c.want })
	statsFromConsul := settledStats(t, fleet)
	for _, envoy := range fleet {
		envoy.Kill()
	}

	fleet = o.startEnvoys(t, o.XDS.GRPC, nil)
	fromXDS := makeCalls(t, fleet, calls, oracleCall.wantFromXDS)
	for i, call := range calls {
		theirs, ours := fromConsul[i], fromXDS[i]
		if call.differs != "" && theirs != ours {
			seen.InCall(call.differs)
		}
		if call.ours != "" {
			continue
		}
		if call.differs == oracle.Ingress {
			theirs, ours = withoutForwardedFor(theirs), withoutForwardedFor(ours)
		}
		if theirs != ours {
			t.Errorf("%s:\nConsul: %s\nxds:    %s", call.name, theirs, ours)
		}
	}
	for name, ours := range settledStats(t, fleet) {
		if lines := oracle.CompareStats(statsFromConsul[name], ours, &seen); len(lines) > 0 {
			t.Errorf("the stats of %s differ:\n%s", name, strings.Join(lines, "\n"))
		}
		lacking, total := oracle.Lacking(statsFromConsul[name], ours)
		t.Logf("%s lacks %d of Consul's %d series, and has its values for %d counters", name, lacking, total, len(statsFromConsul[name].Counters()))
	}
	if missed := seen.MissedInTraffic(); len(missed) > 0 && !h.Classic() {
		t.Errorf("these listed differences did not show: %q", missed)
	}
}

// oracleCall is one call, and all that its app and its caller saw.
type oracleCall struct {
	name string
	do   func() string
	// want is a part of that, which shows that the call has done what it is for.
	want string
	// differs is the Subject of the Difference that the call shows, if any. Ours is then want for xds, if that differs.
	differs, ours string
}

func (c oracleCall) wantFromXDS() string {
	if c.ours != "" {
		return c.ours
	}
	return c.want
}

// makeCalls waits until each call works. It then sets Envoy's counters to zero, and makes once more each call whose
// outcome must be the same. The others would be counted differently.
func makeCalls(t *testing.T, fleet map[string]*h.Envoy, calls []oracleCall, want func(oracleCall) string) []string {
	t.Helper()
	seen := make([]string, len(calls))
	for i, call := range calls {
		h.Eventually(t, call.name, func() error {
			if seen[i] = call.do(); !strings.Contains(seen[i], want(call)) {
				return fmt.Errorf("%q is not in %s", want(call), seen[i])
			}
			return nil
		})
	}
	settledStats(t, fleet)
	for _, envoy := range fleet {
		h.Check(t, envoy.Post("/reset_counters").Is(200))
	}
	for i, call := range calls {
		if call.ours == "" {
			seen[i] = call.do()
		}
	}
	return seen
}

// settledStats waits until no call is under way.
func settledStats(t *testing.T, fleet map[string]*h.Envoy) map[string]oracle.Stats {
	t.Helper()
	stats := map[string]oracle.Stats{}
	for name, envoy := range fleet {
		h.Eventually(t, name+" to be idle", func() error {
			if n := envoy.Stat(`^cluster\.(local_app|.*consul)\.upstream_rq_active$|^http\.(public|upstream|ingress).*downstream_rq_active$`); n > 0 {
				return fmt.Errorf("%d calls are active", n)
			}
			return nil
		})
		reply := envoy.Get("/stats/prometheus")
		h.Check(t, reply.Is(200))
		stats[name] = oracle.ParseStats(reply.Body)
	}
	return stats
}

var (
	// ofOneRun matches what differs between two calls: times, random IDs, and the leaf that a server has had signed.
	ofOneRun = regexp.MustCompile(`(Date|Content-Length|X-Envoy-Upstream-Service-Time):\[[^\]]*\]|` +
		`[0-9a-f]{8}-[0-9a-f-]{27}\]|(Hash|Cert|Chain)=[^;,\]]*`)
	forwardedFor = regexp.MustCompile(`X-Forwarded-For:\[[^\]]*\] `)
)

func withoutForwardedFor(seen string) string { return forwardedFor.ReplaceAllString(seen, "") }

func describeReply(reply h.Reply) string {
	if reply.Err != nil {
		return describeEnd(reply.Err)
	}
	body := reply.Body
	if reply.Seen.App != "" {
		body = fmt.Sprintf("%+v", reply.Seen)
	}
	return ofOneRun.ReplaceAllString(fmt.Sprintf("status %d %v %s", reply.Status, reply.Header, body), "$1$2…")
}

func describeEnd(err error) string {
	if h.Closed(err) == nil {
		return "closed"
	}
	return err.Error()
}

// serveGreeter speaks first, and answers only when its caller has finished.
func serveGreeter(listener net.Listener) *h.App {
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				fmt.Fprintln(conn, "hello")
				heard, _ := io.ReadAll(conn)
				fmt.Fprintf(conn, "heard %q\n", heard)
			}()
		}
	}()
	return &h.App{Name: "greeter", Port: listener.Addr().(*net.TCPAddr).Port}
}

// greet listens first, then speaks, half-closes, and listens again.
func greet(host h.Host, address string) string {
	conn, err := host.Connect(address)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	err = conn.SetDeadline(time.Now().Add(h.Patience))
	reader := bufio.NewReader(conn)
	greeting, readErr := reader.ReadString('\n')
	_, writeErr := io.WriteString(conn, "bye")
	closeErr := conn.Conn.(*net.TCPConn).CloseWrite()
	rest, restErr := io.ReadAll(reader)
	return fmt.Sprint(greeting, string(rest), errors.Join(err, readErr, writeErr, closeErr, restErr))
}

func (o *oracleMesh) calls(t *testing.T) (calls []oracleCall) {
	add := func(name, want string, do func() string) *oracleCall {
		calls = append(calls, oracleCall{name: name, want: want, do: do})
		return &calls[len(calls)-1]
	}
	request := func(r h.Request, want string) *oracleCall {
		name := fmt.Sprint(r.Method, " ", r.Address, " ", r.Authority, r.Path, r.Headers)
		return add(name, want, func() string { return describeReply(r.Do()) })
	}
	ping := func(host h.Host, address, app, want string) {
		add("TCP to "+app+" at "+address, want, func() string {
			if err := host.Ping(address, app); err != nil {
				return describeEnd(err)
			}
			return "answered"
		})
	}
	differs := func(call *oracleCall, subject, ours string) { call.differs, call.ours = subject, ours }

	// Each kind of caller makes the same calls.
	type caller struct {
		host    h.Host
		address func(service string) string
	}
	for _, from := range []caller{
		{local, o.upstream},
		{o.pod.Host, func(service string) string { return o.virtualIP(t, service) }},
	} {
		to := func(service, method, path string, headers ...string) h.Request {
			return h.Request{Host: from.host, Address: from.address(service), Method: method, Path: path, Headers: headers}
		}
		for _, path := range []string{"/", "/b/a%7Eb", "/b/a/../key", "/b/a|b", "/fix%2Ftypo", "/a//b?c=//"} {
			request(to("api", "GET", path), "Path:"+path+" ")
		}
		post := to("api", "POST", "/?status=418", "X-Request-Id: mine", "X-Forwarded-Proto: https", "X-Forwarded-For: 192.0.2.1", "x_under: score")
		post.Authority, post.Body = "API.example.com:81", "body"
		request(post, "status 418")
		request(to("api", "GET", "/next/x", "X-Removed: 1", "X-Set: mine"), "App:next Method:GET Path:/new/x")
		request(to("api", "GET", "/next/x?status=503"), "status 503")
		request(to("down", "GET", "/"), "App:next")
		request(to("limited", "GET", "/open"), "App:limited")
		request(to("limited", "GET", "/admin"), "status 403")
		request(to("limited", "DELETE", "/open", "X-Role: guest"), "status 403")
		request(to("custom", "GET", "/old"), "App:custom Method:GET Path:/rewritten")
		request(to("custom", "GET", "/unrouted"), "status 404")
		request(to("legacy", "GET", "/a/../b"), "App:legacy")
		request(to("private", "GET", "/"), "status 403")
		ping(from.host, from.address("db"), "db", "answered")
		ping(from.host, from.address("olddb"), "olddb", "answered")
		add("a server that speaks first", "hello\nheard \"bye\"", func() string { return greet(from.host, from.address("greeter")) })
		add("gRPC", "OK", func() string { return status.Code(grpcHealthFrom(from.host, from.address("rpc"))).String() })
	}
	ping(local, o.upstream("secret"), "secret", "closed")
	ping(local, o.upstream("query"), "db", "answered")
	ping(o.pod.Host, o.outside, "outside", "answered")
	request(h.Request{Address: o.exposed, Path: "/health?x=1"}, "App:api")
	request(h.Request{Address: o.exposed, Path: "/other"}, "status 404")

	ping(local, o.ingressTCP, "db", "answered")
	for _, headers := range [][]string{nil, {"X-Forwarded-Proto: https", "X-Request-Id: mine", "X-Forwarded-For: 192.0.2.1"}} {
		r := h.Request{Address: o.ingressHTTP, Authority: "api.example.com", Path: "/b/a/../key", Headers: headers}
		differs(request(r, "App:api"), oracle.Ingress, "")
	}
	request(h.Request{Address: o.ingressHTTP, Authority: "next.ingress.consul", Headers: []string{"X-Forwarded-For: 192.0.2.1"}}, "App:next")
	request(h.Request{Address: o.ingressHTTP, Authority: "unknown"}, "status 404")

	api, limited := o.upstream("api"), o.upstream("limited")
	differs(request(h.Request{Address: limited, Path: "/open/../admin"}, "App:limited"), oracle.Permissions, "status 403")
	differs(request(h.Request{Address: limited, Method: "DELETE", Path: "/open"}, "App:limited"), oracle.Permissions, "status 403")
	old := add("HTTP/1.0", "status 426", func() string { return rawRequest(api, "GET / HTTP/1.0\r\nHost: api\r\n\r\n") })
	differs(old, oracle.MoreRequests, "status 200")
	if !h.Classic() {
		offer := h.Request{Address: api, Headers: []string{"Connection: Upgrade", "Upgrade: TLS/1.2"}}
		differs(request(offer, "status 403"), oracle.MoreRequests, "App:api")
	}
	return calls
}
