package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestTheDemoRunsItsTourAndFailsWithABrokenServer(t *testing.T) {
	need(t, "false")
	t.Parallel()
	demo := filepath.Join(t.TempDir(), "demo")
	local.Run(t, h.Command("go", append(buildArgs(demo), "./demo")...))
	output := local.Run(t, h.Command(demo, binary))
	for _, want := range []string{"403 Forbidden", "ms after the write", "from api-2", "404 Not Found", "from shop"} {
		if !strings.Contains(output, want) {
			t.Errorf("the tour lacks %q:\n%s", want, output)
		}
	}
	equal(t, "the exit code with a broken server", local.Start(t, "demo", h.Command(demo, "false")).ExitCode(t), 1)
}
