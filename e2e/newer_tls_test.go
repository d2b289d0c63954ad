package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// handshakeWith returns the curve on which a public listener settles, when it is offered some.
func handshakeWith(sidecar *h.Sidecar, leaf tls.Certificate, curves ...tls.CurveID) (tls.CurveID, error) {
	conn, err := tls.Dial("tcp", h.Local(sidecar.Port), &tls.Config{
		InsecureSkipVerify: true, Certificates: []tls.Certificate{leaf}, CurvePreferences: curves,
	})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	return conn.ConnectionState().CurveID, nil
}

func awaitCurve(t *testing.T, sidecar *h.Sidecar, leaf tls.Certificate, want tls.CurveID, offered ...tls.CurveID) {
	t.Helper()
	h.Eventually(t, fmt.Sprint("a handshake with ", want), func() error {
		got, err := handshakeWith(sidecar, leaf, offered...)
		if err == nil && got != want {
			return fmt.Errorf("it has %v", got)
		}
		return err
	})
}

// refusesHandshake tells Envoy's refusal, a TLS alert or a close, from a port that nobody listens on.
func refusesHandshake(sidecar *h.Sidecar, leaf tls.Certificate, curves ...tls.CurveID) error {
	_, err := handshakeWith(sidecar, leaf, curves...)
	if refusal, ok := errors.AsType[*net.OpError](err); ok && refusal.Op == "remote error" || errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("want a refusal, got %v", err) //nolint:errorlint // err may be nil
}

func TestTheMeshEntrysCurvesBoundBothSidesOfAHandshake(t *testing.T) {
	f := startPosing(t, h.ConsulOptions{}, pose{version: "2.1.0"})
	db := f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	web, leaf := caller(t, f.Mesh, "web", "db"), leafOf(t, f.Consul, "cron")
	awaitPing(t, local, web, "db")

	// Envoy offers P-384 only when it is told to.
	f.writeNewer("", `{Kind: mesh, TLS: {Incoming: {ECDHCurves: [P-384]}, Outgoing: {TLSMinVersion: TLSv1_3, ECDHCurves: [P-384]}}}`)
	awaitCurve(t, db, leaf, tls.CurveP384, tls.X25519, tls.CurveP384)
	h.Check(t, refusesHandshake(db, leaf, tls.X25519, tls.CurveP256))
	awaitPing(t, local, web, "db")

	best := tls.X25519MLKEM768
	if h.Classic() {
		best = tls.X25519
	}
	f.writeNewer("", `{Kind: mesh, TLS: {Incoming: {TLSMinVersion: TLSv1_3}, Outgoing: {TLSMinVersion: TLSv1_3}}}`)
	awaitCurve(t, db, leaf, best, tls.X25519MLKEM768, tls.X25519)
	h.Check(t, refusesHandshake(db, leaf, tls.CurveP256))
	awaitPing(t, local, web, "db")
	awaitAnswer(t, f.Mesh, "status", 0)
}

func TestAClassicEnvoyNeverFallsBackToCurvesThatAreNotListed(t *testing.T) {
	f := startPosing(t, h.ConsulOptions{}, pose{version: "2.1.0"})
	classic := h.EnvoyOptions{Minor: 30}
	p, web := port(t)
	db := f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db"), EnvoyOptions: classic})
	f.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"db": p}, EnvoyOptions: classic})
	leaf := leafOf(t, f.Consul, "cron")

	f.writeNewer("", `{Kind: mesh, TLS: {Incoming: {ECDHCurves: [X25519MLKEM768, P-384]}}}`)
	awaitCurve(t, db, leaf, tls.CurveP384)
	f.XDS.AwaitProblem("bad_value", "X25519MLKEM768", "left out")

	f.writeNewer("", `{Kind: mesh, TLS: {Incoming: {ECDHCurves: [X25519MLKEM768]}}}`)
	h.Eventually(t, "every handshake to fail", func() error { return refusesHandshake(db, leaf) })
	f.XDS.AwaitProblem("unenforceable", "TLS.Incoming.ECDHCurves", "every handshake fails")

	f.writeNewer("", `{Kind: mesh, TLS: {Incoming: {TLSMinVersion: TLSv1_3}, Outgoing: {TLSMinVersion: TLSv1_3}}}`)
	awaitCurve(t, db, leaf, tls.X25519)
	awaitPing(t, local, web, "db")

	f.writeNewer("", `{Kind: mesh, TLS: {Outgoing: {ECDHCurves: [X25519MLKEM768]}}}`)
	awaitCurve(t, db, leaf, tls.CurveP256, tls.CurveP256)
	awaitClosed(t, local, web, "db")
}
