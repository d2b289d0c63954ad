package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// The drop-in listens on every address, so it runs in a namespace. systemd itself only reads it.
func TestTheSystemdDropInJoinsTheFleet(t *testing.T) {
	if !isolated(t, "systemd-analyze", "openssl") {
		return
	}
	credentials := t.TempDir()
	runIn(t, credentials, nil, "sh", "-ec", documented(t, "fleet.md", "certificates.sh"))
	runIn(t, credentials, nil, "sh", "-ec", "for name in cert key ca; do cp admin-$name.pem $name.pem; done")
	dropIn := readFile(t, "../deploy/systemd/fleet.conf")
	unit := strings.ReplaceAll(readFile(t, "../deploy/systemd/xds.service"), "/usr/bin/xds", binary) + dropIn
	equal(t, "systemd's complaints", runIn(t, "", nil, "sh", "-c", `systemd-analyze verify "$0" 2>&1`, h.WriteFile(t, "xds.service", unit)), "")

	consul := h.StartConsul(t, h.ConsulOptions{})
	variables := []string{"CONSUL_HTTP_ADDR=" + consul.HTTP}
	for _, line := range regexp.MustCompile(`(?m)^Environment=(.*)`).FindAllStringSubmatch(dropIn, -1) {
		variables = append(variables, strings.ReplaceAll(line[1], "%d", credentials))
	}
	runIn(t, "", variables, "consul", "services", "register", "../deploy/systemd/xds-admin.hcl")
	runXDS(t, variables, "serve")
	m := &h.Mesh{Consul: consul, XDS: &h.XDS{Admin: "127.0.0.1:18001"}}
	awaitAnswer(t, m, "status --json", 0, `"name": "node-1", "address": "127.0.0.1:18002", "self": true`)
	h.Check(t, h.Get("127.0.0.1:18003", "/metrics").Is(200))
	h.Check(t, command(t, "status", "--admin", "127.0.0.1:18002", "--admin-ca", filepath.Join(credentials, "ca.pem"),
		"--admin-name", replicaName).is(0, "1 of 1 replicas answered"))
}
