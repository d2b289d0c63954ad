package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

var released = flag.String("released", "", "the commit from which to test an upgrade, as make test-all does")

// releasedVariable passes the binary of that commit on to the test's run in its namespace, which has no network.
const releasedVariable = "E2E_RELEASED_BINARY"

func buildReleased(t *testing.T) string {
	dir := t.TempDir()
	local.Run(t, h.Command("git", "-C", "..", "archive", "--output", filepath.Join(dir, "source.tar"), *released))
	local.Run(t, h.Command("tar", "-C", dir, "-xf", filepath.Join(dir, "source.tar")))
	local.Run(t, h.Command("go", "-C", dir, "build", "-o", "xds", "./cmd/xds"))
	return filepath.Join(dir, "xds")
}

func TestAnUpgradeFromTheReleaseFailsNoCall(t *testing.T) {
	if os.Getenv(insideVariable) == "" {
		if *released == "" {
			t.Skip("this test builds the last release; make test-all runs it")
		}
		h.Check(t, os.Setenv(releasedVariable, buildReleased(t)))
	}
	if !isolated(t) {
		return
	}
	o := newOracleMesh(t)
	current := o.XDS
	current.Kill()
	o.XDS = current.Of(os.Getenv(releasedVariable))
	o.XDS.Start()
	fleet := o.startEnvoys(t, o.XDS.GRPC, draining)
	o.Write(`{Kind: service-defaults, Name: overridden, Protocol: http}`)
	o.Sidecar(h.Service{
		Name:         "overridden",
		App:          h.HTTPApp(t, "overridden"),
		Proxy:        "Config: {envoy_public_listener_json: " + httpOverride(t, "mine", routesTo("local_app"), "") + "}",
		EnvoyOptions: h.EnvoyOptions{Prepare: draining},
	})
	p, address := port(t)
	o.Sidecar(h.Service{Name: "cron", Upstreams: map[string]int{"overridden": p}, EnvoyOptions: h.EnvoyOptions{Prepare: draining}})
	overridden := h.Request{Address: address}
	const besideFleet = 2

	// These are the calls whose outcome no upgrade note names.
	calls := slices.DeleteFunc(o.calls(t), func(call oracleCall) bool {
		hasRawPath := strings.HasPrefix(call.want, "Path:") && call.want != "Path:/ "
		hasV2Override := strings.Contains(call.name, o.upstream("custom")) || strings.Contains(call.name, o.virtualIP(t, "custom"))
		return call.ours != "" || hasRawPath || hasV2Override
	})
	makeAll := func() error {
		for _, call := range calls {
			if seen := call.do(); !strings.Contains(seen, call.want) {
				return fmt.Errorf("%s: %q is not in %s", call.name, call.want, seen)
			}
		}
		return overridden.Do().From("overridden")
	}
	h.Eventually(t, "the calls to work with the release", makeAll)

	// A connection that stays open keeps its old listener, with that one's filters and names.
	onOpenConnections := []func() error{
		keepAlive(h.Request{Address: o.upstream("api")}, "api"),
		keepAlive(overridden, "overridden"),
		keepAlive(h.Request{Address: o.upstream("down")}, "next"),
		keepAlive(h.Request{Address: o.upstream("limited"), Path: "/open"}, "limited"),
		keepAlive(h.Request{Address: o.upstream("legacy")}, "legacy"),
		keepAlive(h.Request{Host: o.pod.Host, Address: o.virtualIP(t, "api"), Path: "/next"}, "next"),
		keepAlive(h.Request{Address: o.exposed, Path: "/health"}, "api"),
		keepAlive(h.Request{Address: o.ingressHTTP, Authority: "api.example.com"}, "api"),
	}
	makeOnOpen := func() (err error) {
		for _, call := range onOpenConnections {
			err = errors.Join(err, call())
		}
		return err
	}
	h.Check(t, makeOnOpen())
	underLoad(t, makeOnOpen, func() {
		underLoad(t, makeAll, func() {
			o.XDS.Kill()
			o.XDS = current
			current.Start()
			awaitMetric(t, current, `xds_streams{state="serving"}`, float64(len(fleet)+besideFleet))
			fleet["web-sidecar-proxy"].AwaitAdmin("/listeners", "prepared_query:query", true)
			fleet["web-sidecar-proxy"].AwaitAdmin("/clusters", "\ndb.default", false)
			fleet["ingress"].AwaitAdmin("/listeners", "http:", true)
			fleet["terminating"].AwaitAdmin("/listeners", "default:", true)
			fleet["transparent-sidecar-proxy"].AwaitStat(`^http.upstream.api.default.default.dc1.downstream_rq_total$`, 20)
			awaitAnswer(t, o.Mesh, "status", 0)
		})
	})
	h.Check(t, errors.Join(makeAll(), makeOnOpen()))

	// The listeners of the release still get each deny.
	o.Intend("api", "web deny")
	h.Eventually(t, "the deny on an open connection", func() error {
		if err := onOpenConnections[0](); err == nil || !strings.Contains(err.Error(), "got 403") {
			return fmt.Errorf("the outcome is %w", err)
		}
		return nil
	})
}

// keepAlive returns a call that reuses its connection until the proxy asks for a new one.
func keepAlive(request h.Request, app string) func() error {
	var conn *h.Conn
	return func() (err error) {
		if conn == nil {
			if conn, err = request.Host.Connect(request.Address); err != nil {
				return err
			}
		}
		reply := conn.Do(request)
		if reply.Closes {
			conn.Close()
			conn = nil
		}
		return reply.From(app)
	}
}
