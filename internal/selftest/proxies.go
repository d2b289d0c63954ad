package selftest

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/mesh"
)

const tempFix = "set TMPDIR to a folder that may be written and has room"

// startProxies starts an Envoy for each service, and waits until all serve their first configuration.
func (r *run) startProxies(ctx context.Context) diagnose.Step {
	r.progress("starting %d Envoys", len(r.services.all()))
	// Only this user can enter it, which matters because a bootstrap holds the token.
	dir, err := os.MkdirTemp("", commonPrefix)
	if err != nil {
		return unknown(tempFix, "cannot make a folder for the bootstraps: %v", err)
	}
	r.onCleanup(artifact{
		name:    "folder " + dir,
		command: fmt.Sprintf("rm -r %q", dir),
		remove:  func() error { return os.RemoveAll(dir) },
	})
	r.dir = dir
	return r.startEnvoys(ctx, r.services.all())
}

func (r *run) startEnvoys(ctx context.Context, all []*service) diagnose.Step {
	for _, s := range all {
		bootstrap, err := r.writeBootstrap(s)
		if err != nil {
			return unknown(tempFix, "cannot write a bootstrap: %v", err)
		}
		if err := r.startEnvoy(s, bootstrap); err != nil {
			return unknown("check that "+r.envoyPath+" runs", "cannot start Envoy: %v", err)
		}
	}
	for _, s := range all {
		if err := retry(ctx, func(ctx context.Context) error { return r.isReady(ctx, s) }); err != nil {
			return unknown("check that the server is ready, watches this Consul, and has a token that may read "+
				commonPrefix+"*", "the Envoy of %s has no configuration: %v", s.name, err)
		}
	}
	r.services.running = append(r.services.running, all...)
	return ok("%d Envoys are ready", len(all))
}

// isReady aborts the run if Envoy cannot connect where this process could, since Envoy's log would say so too late.
func (r *run) isReady(ctx context.Context, s *service) error {
	_, err := expectStatus(ctx, s.adminPort, "/ready", http.StatusOK)
	if err == nil {
		return nil
	}
	const tooMany = 3
	failures, _ := s.stat(ctx, `^cluster\.xds\.upstream_cx_connect_fail$`) // err has the cause if this fails too
	if failures >= tooMany {
		r.abort(failure(broken("check that the server still runs, and that Envoy can resolve --server and trust it",
			"the Envoy of %s failed %d times to connect to the server", s.name, failures)))
	}
	return err
}

// checkOrigin makes sure that xds made the configuration. Otherwise calls that pass say nothing about xds.
func (r *run) checkOrigin(ctx context.Context) diagnose.Step {
	const page = "/config_dump?resource=dynamic_active_clusters"
	clusters, err := expectStatus(ctx, r.services.client.adminPort, page, http.StatusOK)
	if err != nil {
		return unknown("try again", "cannot read Envoy's configuration: %v", err)
	}
	if !strings.Contains(clusters, mesh.LeafSecret) {
		return unknown("point --server at xds; if it relays to --fallback, its log says why: "+
			"add "+commonPrefix+"* to --only, or use a newer Envoy",
			"the Envoys have no upstreams from xds, so the checks below may test Consul's own xDS")
	}
	return ok("their configuration comes from xds")
}

// checkRejections reads the counters. A rejection that Envoy has logged has ended the run already.
func (r *run) checkRejections(ctx context.Context) diagnose.Step {
	for _, s := range r.services.running {
		rejected, err := s.stat(ctx, `\.update_rejected$`)
		if err != nil {
			return unknown("try again", "cannot read the counters of the Envoy of %s: %v", s.name, err)
		}
		if rejected > 0 {
			return broken(rejectionFix, "the Envoy of %s rejected %d updates", s.name, rejected)
		}
	}
	return ok("no Envoy rejected an update")
}
