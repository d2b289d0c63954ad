package e2e

import (
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestTheDemoRunsItsTourAndFailsWithABrokenServer(t *testing.T) {
	need(t, "false")
	t.Parallel()
	demo, app := build(t, "./demo"), build(t, "./demo/app")
	grpcApp := grpcGo.command(t).Path
	output := local.Run(t, h.Command(demo, binary, app, grpcApp))
	for _, want := range []string{"403 Forbidden", "permission 1 (prefix /admin)", "ms after the write", "from api-2", "404 Not Found", "from shop", "from greeter"} {
		if !strings.Contains(output, want) {
			t.Errorf("the tour lacks %q:\n%s", want, output)
		}
	}
	equal(t, "the exit code with a broken server", local.Start(t, "demo", h.Command(demo, "false", app, grpcApp)).ExitCode(t), 1)
}
