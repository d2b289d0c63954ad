package e2e

import (
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"syscall"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

const keepingOldLeaves = "keep their old certificates"

var leafVersionPattern = regexp.MustCompile(`"name": "xds:leaf",\s*"version_info": "(\w+)"`)

func leafVersion(t *testing.T, s *h.Sidecar) (version string) {
	t.Helper()
	h.Eventually(t, "a leaf", func() error {
		found := leafVersionPattern.FindStringSubmatch(s.Get("/config_dump?resource=dynamic_active_secrets").Body)
		if found == nil {
			return errors.New("it has none")
		}
		version = found[1]
		return nil
	})
	return version
}

func awaitOtherLeaf(t *testing.T, s *h.Sidecar, old string) {
	t.Helper()
	h.Eventually(t, s.ID+" to get a new leaf", func() error {
		if leafVersion(t, s) == old {
			return errors.New("it has the old one")
		}
		return nil
	})
}

func TestCallsOutliveRotationsThatAProxyMisses(t *testing.T) {
	t.Parallel()
	for name, rotations := range map[string][]bool{"two": {false, false}, "a forced one": {true}} {
		t.Run(name, func(t *testing.T) {
			m := start(t, h.ConsulOptions{}, "--root-wait", "5m")
			link, server := newLink(t, m.XDS.GRPC)
			toDB, db := port(t)
			toAPI, api := port(t)
			m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
			absent := m.Sidecar(h.Service{
				Name: "api", App: h.TCPApp(t, "api"), Upstreams: map[string]int{"db": toDB}, EnvoyOptions: h.EnvoyOptions{Server: server},
			})
			web := m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": toAPI}})
			awaitPing(t, local, api, "api")
			awaitPing(t, local, db, "db")
			absentLeaf := leafVersion(t, absent)

			underLoad(t, func() error { return errors.Join(local.Ping(api, "api"), local.Ping(db, "db")) }, func() {
				link.set(linkCut)
				for _, forced := range rotations {
					rotateRoot(t, m.Consul, forced)
				}
				m.XDS.AwaitOutput(t, keepingOldLeaves)
				webLeaf := leafVersion(t, web)

				// A proxy with no leaf does not wait, and those that wait have the new roots already.
				awaitPing(t, local, caller(t, m, "cron", "db"), "db")
				equal(t, "web's leaf", leafVersion(t, web), webLeaf)

				link.set(linkUp)
				awaitOtherLeaf(t, web, webLeaf)
				awaitOtherLeaf(t, absent, absentLeaf)
				awaitAnswer(t, m, "status", 0)
			})
		})
	}
}

func TestALeafWaitsOnlySoLongForAProxyThatIsGone(t *testing.T) {
	m := startPlain(t, "--root-wait", "2s")
	tr := newTraffic(t, m, h.EnvoyOptions{})
	m.Sidecar(h.Service{Name: "gone"}).Kill()
	old := leafVersion(t, tr.web)
	tr.during(func() {
		rotateRoot(t, m.Consul, true)
		m.XDS.AwaitOutput(t, keepingOldLeaves, "at_most=2s")
		awaitOtherLeaf(t, tr.web, old)
	})
}

func TestAProxyThatWaitsForItsRegistrationGetsNewRoots(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := startPlain(t)
		public := h.FreePort(t)
		id := m.RegisterService(h.Service{Name: "db", App: h.TCPApp(t, "db")}, public)
		m.Bootstrapped("--proxy-id", id, "--protocol", variant).AwaitReady()
		m.Deregister(id, "db")
		m.XDS.Restart()
		awaitMetric(t, m.XDS, `xds_streams{state="waiting"}`, 1)
		rotateRoot(t, m.Consul, true)
		callers := 0
		h.Eventually(t, "it to take a leaf from the new root", func() error {
			callers++
			leaf := leafOf(t, m.Consul, fmt.Sprint("web-", callers))
			if _, err := leaf.Leaf.Verify(x509.VerifyOptions{Roots: activeRoot(t, m.Consul)}); err != nil {
				return err
			}
			return pingAs(h.Local(public), "db", leaf)
		})
	})
}

func TestNoLeafWaitsForAProxyThatIsBackWithoutItsRegistration(t *testing.T) {
	m := startPlain(t, "--root-wait", "5m")
	link, server := newLink(t, m.XDS.GRPC)
	web := m.Sidecar(h.Service{Name: "web"})
	db := m.Sidecar(h.Service{Name: "db", EnvoyOptions: h.EnvoyOptions{Server: server}})
	old := leafVersion(t, web)
	m.Deregister(db.ID, "db")
	m.XDS.AwaitOutput(t, "code=deregistered")
	link.set(linkCut)
	rotateRoot(t, m.Consul, true)
	m.XDS.AwaitOutput(t, keepingOldLeaves)
	link.set(linkUp)
	awaitMetric(t, m.XDS, `xds_streams{state="waiting"}`, 1)
	awaitOtherLeaf(t, web, old)
}

func TestLeavesWaitForAProxyThatWasSeenOnlyWithoutItsRegistration(t *testing.T) {
	m := startPlain(t, "--root-wait", "5m")
	web := m.Sidecar(h.Service{Name: "web"})
	service := h.Service{Name: "db", App: h.TCPApp(t, "db")}
	db := m.Sidecar(service)
	old := leafVersion(t, web)
	const rootUpdates = `^sds\.xds.clients\.update_success$`
	updates := db.Stat(rootUpdates)
	m.Deregister(db.ID, "db")
	m.XDS.Restart()
	db.AwaitStat(rootUpdates, updates+1)
	db.Signal(syscall.SIGSTOP)
	rotateRoot(t, m.Consul, true)
	m.XDS.AwaitOutput(t, keepingOldLeaves, "without_it=1")

	// Its ACK must end the wait also when it is registered by then.
	m.RegisterService(service, db.Port)
	awaitMetric(t, m.XDS, `xds_streams{state="serving"}`, 2)
	db.Signal(syscall.SIGCONT)
	awaitOtherLeaf(t, web, old)
}
