package selftest

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/diagnose"
)

// envoyVersion finds the number in "version: HASH/1.34.0/Clean/RELEASE/BoringSSL".
var envoyVersion = regexp.MustCompile(`version: \w*/(\d+\.\d+[^/\s]*)/`)

func (r *run) findEnvoy(ctx context.Context) diagnose.Step {
	const fix = "put the Envoy that your proxies run on PATH, as envoy"
	path, err := exec.LookPath("envoy")
	if err != nil {
		return unknown(fix, "there is no envoy on PATH")
	}
	cmd := envoyCommand(ctx, path, "--version")
	output, err := cmd.CombinedOutput()
	printed := strings.TrimSpace(string(output))
	if err != nil {
		return unknown(fix, "%s --version fails: %v: %.300s", path, err, printed)
	}
	match := envoyVersion.FindStringSubmatch(printed)
	if match == nil {
		return unknown(fix, "%s is not the Envoy proxy: its --version prints %.100q", path, printed)
	}
	r.envoyPath = path
	r.report.EnvoyVersion = match[1]
	return ok("Envoy %s at %s", match[1], path)
}

func (r *run) checkConsul(ctx context.Context) diagnose.Step {
	ctx, cancel := context.WithTimeout(ctx, r.patience())
	defer cancel()
	options := new(api.QueryOptions).WithContext(ctx)
	servers, _, err := r.Consul.Catalog().Service("consul", "", options)
	if err != nil {
		return consulFailure("list its servers", err)
	}
	r.report.ConsulVersion = versionsOf(servers)
	r.oldestConsul = oldestOf(servers)
	// The community edition has no such path.
	_, _, err = r.Consul.Namespaces().List(options)
	r.enterprise = err == nil || acl.IsDenied(err)

	defaults, _, err := r.Consul.ConfigEntries().List(api.ProxyDefaults, options)
	if err != nil {
		return consulFailure("read proxy-defaults", err)
	}
	if key := globalOverride(defaults); key != "" {
		return unknown("move the key to the registrations that need it",
			"proxy-defaults sets %s, which no service can undo, so the test might not stay on loopback", key)
	}
	if r.report.ConsulVersion == "" {
		return warning(tokenFix, "Consul answers, but does not show this token the version of its servers")
	}
	return ok("Consul %s", r.report.ConsulVersion)
}

// versionsOf lists several versions during an upgrade.
func versionsOf(servers []*api.CatalogService) string {
	var versions []string
	for _, server := range servers {
		if text := server.ServiceMeta["version"]; text != "" {
			versions = append(versions, text)
		}
	}
	slices.Sort(versions)
	return strings.Join(slices.Compact(versions), ", ")
}

func oldestOf(servers []*api.CatalogService) (oldest *version.Version) {
	for _, server := range servers {
		if v, err := version.NewVersion(server.ServiceMeta["version"]); err == nil && (oldest == nil || v.LessThan(oldest)) {
			oldest = v
		}
	}
	return oldest
}

// globalOverride returns a key by which proxy-defaults decides where every sidecar listens or what it calls, or "".
func globalOverride(entries []api.ConfigEntry) string {
	if len(entries) == 0 {
		return ""
	}
	defaults := entries[0].(*api.ProxyConfigEntry)
	// The server reads keys in any spelling.
	separators := strings.NewReplacer("_", "", "-", "", " ", "")
	for key, value := range defaults.Config {
		folded := separators.Replace(strings.ToLower(key))
		isSet := value != nil && strings.TrimSpace(fmt.Sprint(value)) != ""
		if isSet && (folded == "envoypubliclistenerjson" || folded == "envoylocalclusterjson") {
			return key
		}
	}
	return ""
}

// checkServer calls the server before Envoy does, which would keep trying for 30 s before it logs why it cannot.
func (r *run) checkServer(ctx context.Context) diagnose.Step {
	const fix = "start xds serve, or correct --server; a TLS port needs --ca-file, and a plain one none"
	network, address := r.serverAddress()
	security := r.Credentials
	if security == nil {
		security = insecure.NewCredentials()
	}
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	conn, err := grpc.NewClient("passthrough:///xds",
		grpc.WithTransportCredentials(security), grpc.WithContextDialer(dial))
	if err != nil {
		return unknown(fix, "cannot call %s: %v", address, err)
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, r.patience())
	defer cancel()
	_, err = healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{})
	switch status.Code(err) {
	case codes.OK, codes.Unimplemented:
		return ok("%s answers", address)
	case codes.Canceled, codes.DeadlineExceeded:
		return broken(fix, "%s does not answer", address)
	default:
		return broken(fix, "%s does not answer in gRPC: %s", address, status.Convert(err).Message())
	}
}

func (r *run) serverAddress() (network, address string) {
	b := r.Bootstrap
	if b.ServerPath != "" {
		return "unix", b.ServerPath
	}
	return "tcp", net.JoinHostPort(b.ServerHost, strconv.Itoa(int(b.ServerPort)))
}
