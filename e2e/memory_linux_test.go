package e2e

import (
	"os"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// limitedTo512MiB runs its arguments where the files of their cgroup show that limit, for either version of cgroups. It
// is for a mount namespace of its own, and changes no real cgroup.
const limitedTo512MiB = `
mount -t tmpfs none /sys/fs/cgroup
for path in / $(cut -d: -f3- /proc/self/cgroup); do
	for dir in "/sys/fs/cgroup$path" "/sys/fs/cgroup/memory$path"; do
		mkdir -p "$dir"
		echo 536870912 | tee "$dir/memory.max" > "$dir/memory.limit_in_bytes"
		echo hierarchical_memory_limit 536870912 > "$dir/memory.stat"
	done
done
exec "$@"`

func TestServeTakesItsMemoryLimitFromItsCgroup(t *testing.T) {
	need(t, "unshare")
	if os.Geteuid() != 0 {
		lacking(t, "root, to make a mount namespace")
	}
	t.Parallel()
	for variable, want := range map[string]float64{"GOMEMLIMIT=": 483183820, "GOMEMLIMIT=300MiB": 300 << 20} {
		x := h.NewXDS(t, binary, h.NewConsul(t, h.ConsulOptions{}))
		_, noConsul := port(t)
		cmd := h.Command("unshare", "-m", "sh", "-ec", limitedTo512MiB, "sh",
			binary, "serve", "--listen", x.GRPC, "--admin", x.Admin, "--consul-addr", noConsul)
		cmd.Env = append(cmd.Env, variable)
		server := local.Start(t, "xds", cmd)
		server.AwaitOutput(t, "keeping within a memory limit")
		awaitStatus(t, h.Request{Address: x.Admin, Path: "/healthz"}, 200)
		equal(t, "the limit with "+variable, x.Metric("go_gc_gomemlimit_bytes"), want)
	}
}
