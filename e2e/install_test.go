package e2e

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

const module = "github.com/xds/xds"

// servesAnEnvoy runs an installed binary through a whole call.
func servesAnEnvoy(t *testing.T, program string) {
	t.Helper()
	m := h.StartMesh(t, program, h.ConsulOptions{})
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	_, call := gateway(t, m, "delta", "--identity", "edge", "--services", "api.virtual.consul")
	awaitApp(t, call("api"), "api")
	h.Check(t, h.Get(m.XDS.Admin, "/main.js").Is(200))
}

func TestInstallWithGoFromAGitURL(t *testing.T) {
	need(t, "git")
	t.Parallel()
	// The repository holds the files as they are now, committed or not.
	repository, installed := t.TempDir(), t.TempDir()
	runIn(t, "..", nil, "sh", "-c", `git ls-files -z -co --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$0"`, repository)
	runIn(t, repository, nil, "sh", "-c", "git init -q && git add -A && git -c user.name=test -c user.email=test@example.test commit -qm test && git tag v0.9.9")
	downloads := filepath.Join(strings.TrimSpace(runIn(t, "", nil, "go", "env", "GOMODCACHE")), "cache/download")
	runIn(t, installed, []string{
		"GOBIN=" + installed, "GOPRIVATE=" + module, "GOSUMDB=off", "GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
		// A module cache of its own keeps the made-up version out of the user's.
		"GOMODCACHE=" + t.TempDir(), "GOPROXY=file://" + downloads + "," + strings.TrimSpace(runIn(t, "", nil, "go", "env", "GOPROXY")),
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}, "go", "install", module+"/cmd/xds@latest")

	program := filepath.Join(installed, "xds")
	h.Check(t, outcome{stdout: runIn(t, installed, nil, program, "version")}.is(0, "xds v0.9.9 "+runtime.GOOS))
	servesAnEnvoy(t, program)
}

// makePackages runs the manual's command once, for this platform alone.
var makePackages sync.Once

// packages returns the folder that holds them.
func packages(t *testing.T) string {
	dist := filepath.Join(filepath.Dir(binary), "dist")
	// A test that runs again in a namespace finds them made.
	if os.Getenv(binaryVariable) == "" {
		makePackages.Do(func() {
			inCheckout(t, "DIST="+dist, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH).follow("install.md#from-a-package")
		})
	}
	return dist
}

func inCheckout(t *testing.T, variables ...string) *terminal {
	term := newTerminal(t, local, variables...)
	checkout, err := filepath.Abs("..")
	h.Check(t, err)
	term.dir = checkout
	return term
}

func TestInstallWithGoFromAClone(t *testing.T) {
	need(t)
	t.Parallel()
	installed := t.TempDir()
	inCheckout(t, "GOBIN="+installed, "CGO_ENABLED=0", "GOFLAGS=-trimpath").follow("install.md#with-go")
	servesAnEnvoy(t, filepath.Join(installed, "xds"))
}

func TestInstallFromTheArchivesAndPackages(t *testing.T) {
	need(t, "make", "dpkg-deb", "rpm2archive", "sha256sum", "systemd-analyze")
	t.Parallel()
	dist := packages(t)
	equal(t, "files with a checksum", strings.Count(runIn(t, dist, nil, "sha256sum", "-c", "SHA256SUMS"), ": OK"), 3)
	for format, unpack := range map[string]string{
		"tar.gz": `mkdir -p usr/bin && tar -xf "$0"/*.tar.gz --strip-components 1 -C usr/bin`,
		"deb":    `dpkg-deb -x "$0"/*.deb .`,
		"rpm":    `cat "$0"/*.rpm | rpm2archive - | tar -xz`,
	} {
		t.Run(format, func(t *testing.T) {
			root := t.TempDir()
			runIn(t, root, nil, "sh", "-c", unpack, dist)
			program := filepath.Join(root, "usr/bin/xds")
			h.Check(t, outcome{stdout: runIn(t, root, nil, program, "version")}.is(0, "xds v"))
			if servesAnEnvoy(t, program); format == "tar.gz" {
				return
			}
			unit := strings.ReplaceAll(readFile(t, root+"/usr/lib/systemd/system/xds.service"), "/usr/bin/xds", program)
			equal(t, "systemd's complaints", runIn(t, root, nil, "sh", "-c", `systemd-analyze verify "$0" 2>&1`, h.WriteFile(t, "xds.service", unit)), "")
			_, err := os.Stat(root + "/usr/share/bash-completion/completions/xds")
			h.Check(t, err)
		})
	}
}

func TestCompletionOffersCommandsAndFlags(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish"} {
		h.Check(t, command(t, "completion", shell).is(0, "__complete"))
	}
	h.Check(t, command(t, "__complete", "ex").is(0, "explain"))
	h.Check(t, command(t, "__complete", "serve", "--fall").is(0, "--fallback"))
}
