package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

const greeting = "a secret row\n"

// greetingApp speaks first, and then echoes.
func greetingApp(t *testing.T) *h.App {
	listener := local.Listen(t, h.Local(h.FreePort(t)))
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, io.MultiReader(strings.NewReader(greeting), conn))
			}()
		}
	}()
	return &h.App{Port: listener.Addr().(*net.TCPAddr).Port}
}

// readGreeting sends nothing.
func readGreeting(conn net.Conn, dialErr error) error {
	if dialErr != nil {
		return dialErr
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(h.Patience)) // the read fails too
	_, err := io.ReadFull(conn, make([]byte, len(greeting)))
	return err
}

// silentCaller resumes its TLS sessions where it can, since a resumed session shows no certificate.
func silentCaller(t *testing.T, m *h.Mesh, name, address string) func() error {
	config := &tls.Config{
		InsecureSkipVerify: true, ServerName: "db", ClientSessionCache: tls.NewLRUClientSessionCache(1),
		Certificates: []tls.Certificate{leafOf(t, m.Consul, name)},
	}
	return func() error { return readGreeting(tls.Dial("tcp", address, config)) }
}

func TestADeniedCallerReadsNothingFromAnAppThatSpeaksFirst(t *testing.T) {
	m := startPlain(t)
	db := m.Sidecar(h.Service{Name: "db", App: greetingApp(t), Proxy: `Config: {xds_deny_at_handshake: "True"}`})
	callers := map[string]func() error{}
	for _, name := range []string{"we", "web", "web2", "cron", "job-0-0000x"} {
		callers[name] = silentCaller(t, m, name, h.Local(db.Port))
	}
	expectDenied := func(denied ...string) {
		t.Helper()
		h.Eventually(t, fmt.Sprint("only ", denied, " to be denied"), func() error {
			for name, call := range callers {
				err := call()
				if slices.Contains(denied, name) {
					err = h.Closed(err)
				}
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
			}
			return nil
		})
	}
	expectDenied()
	held := hold(t, local, caller(t, m, "other", "db"))
	_, err := io.ReadFull(held, make([]byte, len(greeting)))
	h.Check(t, err)
	underLoad(t, unlessClassic(func() error { return held.Ping("ping") }), func() {
		m.Intend("db", "web deny")
		expectDenied("web")
		m.Intend("db", "* deny", "web allow", "other allow")
		expectDenied("we", "web2", "cron", "job-0-0000x")

		// Two thousand names that start alike still fit.
		var many []string
		for i := range 2000 {
			many = append(many, fmt.Sprintf("job-%d deny", i))
		}
		m.Intend("db", append(many, "cron deny")...)
		expectDenied("cron")
		equal(t, "problems", m.XDS.Metric("xds_problems"), 0)

		for i := range many {
			many[i] = fmt.Sprintf("job-%d-%04d-with-a-long-end deny", i, i)
		}
		m.Intend("db", append(many, "web deny")...)
		m.XDS.AwaitProblem("unenforceable", "xds_deny_at_handshake", "too many callers are denied by name")
		expectDenied("web", "job-0-0000x")
	})
	m.Intend("db", "* deny")
	expectDenied("we", "web", "web2", "cron", "job-0-0000x")
	if !h.Classic() {
		equal(t, "changed listeners", db.Stat(`listener_modified$`), 0)
	}
	db.AwaitStat(`^listener\..*ssl\.fail_verify_san$`, 1)
}

func TestATerminatingGatewayDeniesAtTheHandshakeToo(t *testing.T) {
	m := startPlain(t)
	m.Register(`{Name: db, Port: %d}`, greetingApp(t).Port)
	m.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: db}]}`)
	m.Intend("db", "web deny")
	terminating(t, m, "egress", h.EnvoyOptions{})
	web, cron := caller(t, m, "web", "db"), caller(t, m, "cron", "db")
	// This is what the key is for, and what Consul's own xDS does too.
	h.Eventually(t, "the greeting", func() error { return readGreeting(local.Dial(t.Context(), web)) })

	m.Write(`{Kind: proxy-defaults, Name: %s, Config: {xds_deny_at_handshake: true}}`, api.ProxyConfigGlobal)
	h.Eventually(t, "the refusal", func() error { return h.Closed(readGreeting(local.Dial(t.Context(), web))) })
	h.Eventually(t, "the allowed caller", func() error { return readGreeting(local.Dial(t.Context(), cron)) })
}
