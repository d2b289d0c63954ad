package e2e

import (
	"fmt"
	"os"
	"slices"
	"testing"
)

// mixedVariable also runs the tests of several sites with Consul's own xDS on either side.
const mixedVariable = "E2E_MIXED"

func needMixed(t *testing.T) {
	t.Helper()
	if os.Getenv(mixedVariable) == "" {
		t.Skip("make test-all runs this, with " + mixedVariable + "=1")
	}
}

// controlPlane is who configures a site's proxies.
type controlPlane string

const (
	byXDS    controlPlane = "xds"
	byConsul controlPlane = "consul"
)

// withEachServer runs a test in a namespace with xds on both sides, and with Consul's own xDS on either.
func withEachServer(t *testing.T, test func(t *testing.T, first, second controlPlane)) {
	t.Helper()
	withPairings(t, test, [2]controlPlane{byXDS, byXDS}, [2]controlPlane{byXDS, byConsul}, [2]controlPlane{byConsul, byXDS})
}

// withEachOtherSide is withEachServer for a test of something that Consul's own xDS cannot do on the first side.
func withEachOtherSide(t *testing.T, test func(t *testing.T, other controlPlane)) {
	t.Helper()
	withPairings(t, func(t *testing.T, _, second controlPlane) { test(t, second) },
		[2]controlPlane{byXDS, byXDS}, [2]controlPlane{byXDS, byConsul})
}

func withPairings(t *testing.T, test func(t *testing.T, first, second controlPlane), pairs ...[2]controlPlane) {
	t.Helper()
	t.Parallel()
	for _, pair := range pairs {
		t.Run(fmt.Sprint(pair[0], "-", pair[1]), func(t *testing.T) {
			if slices.Contains(pair[:], byConsul) {
				needMixed(t)
			}
			if isolated(t) {
				test(t, pair[0], pair[1])
			}
		})
	}
}
