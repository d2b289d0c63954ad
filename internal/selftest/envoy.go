package selftest

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/xds/xds/translate"
)

func (r *run) writeBootstrap(s *service) (path string, err error) {
	b := r.Bootstrap
	b.NodeID = s.proxyID()
	b.Cluster = s.name
	b.ConsulNode = r.report.Prefix
	b.Admin = local(s.adminPort)
	content, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(translate.Bootstrap(b))
	if err != nil {
		return "", err
	}
	path = filepath.Join(r.dir, s.name+".json")
	return path, os.WriteFile(path, content, 0o600)
}

// startEnvoy runs a bootstrap until the clean-up. It aborts the run if Envoy ends first, or logs a known failure.
// Envoy is given no flag, and asked for no admin page, that 1.24 lacks.
func (r *run) startEnvoy(s *service, bootstrap string) error {
	running, kill := context.WithCancel(context.Background())
	cmd := envoyCommand(running, r.envoyPath, "--config-path", bootstrap, "--disable-hot-restart",
		"--concurrency", "1", "--log-level", "warn", "--log-format", "%v",
		// Open connections would keep an old listener's filters for minutes.
		"--drain-time-s", "0", "--drain-strategy", "immediate")
	log := &envoyLog{service: s.name, token: string(r.Bootstrap.Token), abort: r.abort}
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		kill()
		return err
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // the status is in ProcessState
		fix := "check that this Envoy runs on this machine, and can read the TLS files"
		if r.triesWasm.Load() {
			fix = firstPluginFix
		}
		r.abort(failure(broken(fix, "the Envoy of %s ended (%s): %.500s", s.name, cmd.ProcessState, log.tail())))
	}()
	r.onCleanup(artifact{
		name:    fmt.Sprint("process ", cmd.Process.Pid),
		command: fmt.Sprint("kill -9 ", cmd.Process.Pid),
		remove: func() error {
			kill()
			select {
			case <-exited:
				return nil
			case <-time.After(5 * time.Second):
				return fmt.Errorf("the Envoy of %s does not end", s.name)
			}
		},
	})
	return nil
}

// envoyCommand returns a command that the end of ctx kills with all its children, since envoy may be a script.
func envoyCommand(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	// These may hold tokens.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "CONSUL_") || strings.HasPrefix(variable, "XDS_")
	})
	cmd.SysProcAttr = processAttributes()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	return cmd
}

// stat sums the counters of the service's Envoy whose names match an expression.
func (s *service) stat(ctx context.Context, pattern string) (sum int, err error) {
	page, err := expectStatus(ctx, s.adminPort, "/stats?filter="+url.QueryEscape(pattern), http.StatusOK)
	for line := range strings.Lines(page) {
		value := line[strings.LastIndex(line, " ")+1:]
		n, _ := strconv.Atoi(strings.TrimSpace(value)) // histograms do not count
		sum += n
	}
	return sum, err
}
