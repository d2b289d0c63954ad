package harness

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
)

// EnvoyOptions say how an Envoy is started. The zero value runs it on loopback against the mesh's xds.
type EnvoyOptions struct {
	// Server is another xDS server, such as Consul's own.
	Server        string
	Token         string
	BootstrapArgs []string
	Host          Host
	// IP is the host's address.
	IP string
	// Minor makes it claim to be Envoy 1.Minor.
	Minor int
	// Metadata is added to its node.metadata, as the fields of a YAML map.
	Metadata string
	// Bootstrap is merged into its bootstrap, as the fields of a YAML map.
	Bootstrap string
	// Prepare may change the command before it runs.
	Prepare func(*exec.Cmd)
}

// Classic reports whether every Envoy claims to be 1.24, and so is configured in the classic shape.
func Classic() bool { return os.Getenv("E2E_CLASSIC") != "" }

// Envoy is a running Envoy.
type Envoy struct {
	*Process
	Admin string
	// MayReject lifts the check, at cleanup, that it has rejected no update.
	MayReject bool
	t         T
	host      Host
}

// StartEnvoy runs a bootstrap file whose admin interface is at admin.
func StartEnvoy(t T, name, bootstrap, admin string, options EnvoyOptions) *Envoy {
	t.Helper()
	// With so short a drain, a test sees at once any connection that a change would cut.
	cmd := Command("envoy", "-c", bootstrap, "--disable-hot-restart", "--concurrency", "1", "-l", "warn",
		"--drain-time-s", "0", "--drain-strategy", "immediate", "--file-flush-interval-msec", "20")
	if options.Minor == 0 && Classic() {
		options.Minor = 24
	}
	var node []string
	if options.Minor != 0 {
		const version = "user_agent_build_version: {version: {major_number: 1, minor_number: %d}}"
		node = append(node, fmt.Sprintf(version, options.Minor))
	}
	if options.Metadata != "" {
		node = append(node, "metadata: {"+options.Metadata+"}")
	}
	var fields []string
	if node != nil {
		fields = append(fields, "node: {"+strings.Join(node, ", ")+"}")
	}
	if options.Bootstrap != "" {
		fields = append(fields, options.Bootstrap)
	}
	if fields != nil {
		cmd.Args = append(cmd.Args, "--config-yaml", "{"+strings.Join(fields, ", ")+"}")
	}
	if options.Prepare != nil {
		options.Prepare(cmd)
	}
	e := &Envoy{Process: options.Host.Start(t, "Envoy "+name, cmd), Admin: admin, t: t, host: options.Host}
	t.Cleanup(func() {
		// The log also has the rejections of listeners and clusters whose counters are gone.
		if rejection := rejected.FindString(e.Output()); rejection != "" && !e.MayReject {
			t.Errorf("Envoy %s: %s", name, rejection)
		}
		if e.Running() && !e.MayReject {
			if n, _ := e.stat(`update_rejected$`); n > 0 {
				t.Errorf("Envoy %s rejected %d updates", name, n)
			}
		}
	})
	return e
}

var rejected = regexp.MustCompile(`config for \S+ rejected: .*`)

// Get calls the admin interface.
func (e *Envoy) Get(path string) Reply {
	return Request{Host: e.host, Address: e.Admin, Path: path}.Do()
}

// Post does so for a page that changes something.
func (e *Envoy) Post(path string) Reply {
	return Request{Host: e.host, Address: e.Admin, Method: "POST", Path: path}.Do()
}

// AwaitReady waits until Envoy serves its first configuration.
func (e *Envoy) AwaitReady() {
	e.t.Helper()
	Eventually(e.t, "Envoy to be ready", func() error {
		if !e.Running() {
			e.t.Fatalf("Envoy has ended")
		}
		return e.Get("/ready").Is(200)
	})
	// Envoy also says that it is ready when it has given up waiting.
	if n := e.Stat(`init_fetch_timeout$`); n > 0 {
		e.t.Fatalf("Envoy started without %d of its resources", n)
	}
}

// Stat sums the counters and gauges whose names match an expression.
func (e *Envoy) Stat(pattern string) int {
	e.t.Helper()
	n, err := e.stat(pattern)
	Check(e.t, err)
	return n
}

func (e *Envoy) stat(pattern string) (sum int, err error) {
	reply := e.Get("/stats?usedonly&filter=" + url.QueryEscape(pattern))
	for line := range strings.Lines(reply.Body) {
		_, value, _ := strings.Cut(line, ": ")
		n, _ := strconv.Atoi(strings.TrimSpace(value)) // histograms do not count
		sum += n
	}
	return sum, reply.Is(200)
}

// AwaitStat waits until Stat is at least n.
func (e *Envoy) AwaitStat(pattern string, n int) {
	e.t.Helper()
	Eventually(e.t, fmt.Sprintf("%s to reach %d", pattern, n), func() error {
		if got, err := e.stat(pattern); got < n {
			return fmt.Errorf("it is %d (%v)", got, err) //nolint:errorlint // err may be nil
		}
		return nil
	})
}

// AwaitAdmin waits until a page of the admin interface holds some text or, with want false, no longer does.
func (e *Envoy) AwaitAdmin(path, text string, want bool) {
	e.t.Helper()
	Eventually(e.t, fmt.Sprintf("%q in %s to be %t", text, path, want), func() error {
		reply := e.Get(path)
		if strings.Contains(reply.Body, text) != want {
			return fmt.Errorf("it is not, in: %.1500s", reply.Body)
		}
		return reply.Is(200)
	})
}
