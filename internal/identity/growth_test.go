package identity

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/xds/xds/internal/heaptest"
	"github.com/xds/xds/internal/identity/consultest"
	"github.com/xds/xds/internal/mesh"
)

var serviceCount = flag.Int("services", 2000, "size of the catalog in TestRightsStaySmall")

func TestRightsStaySmall(t *testing.T) {
	const policySets = 20
	// fixedCost allows for a scope's token, session, goroutines and row.
	const fixedCost = 8000
	name := func(i int) string { return fmt.Sprintf("service-%05d", i) }
	for _, equal := range []bool{true, false} {
		run(t, fmt.Sprint("equal rights: ", equal), func(w *world) {
			for i := range *serviceCount {
				w.register(name(i))
			}
			open := func(i int) {
				reads := everything
				if !equal {
					reads = []string{name(i)}
				}
				secret := fmt.Sprint("secret-", i)
				w.consul.SetToken(secret, consultest.Token{Accessor: secret, Policy: secret, Reads: reads})
				h := w.open(secret)
				if allowed, _ := w.store.View().Reader().MayRead(h.Scope(), mesh.Local(name(i))); !allowed {
					w.Fatalf("%s may not read %s", secret, name(i))
				}
			}
			// The first brings what all of them share.
			open(0)
			w.pass(2 * time.Second)
			before := heaptest.Live()
			for i := range policySets {
				open(i + 1)
			}
			w.pass(2 * time.Second)
			each := (heaptest.Live() - before) / policySets
			w.Logf("a policy set keeps %.0f bytes, or %.2f for each of %d services",
				each, each/float64(*serviceCount), *serviceCount)
			if each > float64(fixedCost+*serviceCount/8) {
				w.Error("that is more than a bit for each service")
			}
		})
	}
}
