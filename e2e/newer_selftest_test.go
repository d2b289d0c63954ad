package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestSelftestTriesWhatANewerConsulHas(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{ACL: true})
	for _, c := range []struct {
		as     pose
		rights string
		want   string
	}{
		{pose{version: "1.22.0", enterprise: true}, ` mesh = "write"`, "ok api-gateway, ok lua, ok ext-authz, ok property-override, ok wasm, ok otel-logs, ok rate-limit, ok jwt"},
		{pose{version: "1.15.4"}, "", "warning api-gateway, ok lua"},
	} {
		// Its proxies are served although no flag says so.
		f := newPosingFront(t, consul, c.as, append(meshReader(t, consul), "--fallback", consul.GRPC)...)
		s := newSelftester(t, f.Mesh)
		s.token = consul.NewToken(selftestPolicy + c.rights).SecretID
		run := func() outcome {
			cmd := s.command("--json", "--consul-addr", f.address)
			if c.as.enterprise {
				cmd.Env = append(cmd.Env, "CONSUL_NAMESPACE=default")
			}
			return s.finish(cmd)
		}
		o := run()
		// Whether Envoy 1.36 crashes depends on the CPU. If it does, the fix is named, and works.
		if early := h.EarlyWasm(t); early != "" && strings.Contains(o.stdout, "segmentation fault") {
			h.Check(t, o.is(1, "first Wasm plugin", "bootstrap_extensions"))
			h.Check(t, os.WriteFile(filepath.Join(s.bin, "bootstrap"), []byte(early), 0o600))
			o = run()
		}
		h.Check(t, o.is(0))
		report, _ := readSelftestReport(t, o)
		var results []string
		for _, step := range report.Steps {
			results = append(results, step.Result+" "+step.Name)
		}
		if got := strings.Join(results, ", "); !strings.Contains(got, "ok deny, "+c.want+", ok rejections") {
			t.Errorf("on %s the steps are %s", c.as.version, got)
		}
	}
}
