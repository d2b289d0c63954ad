package snapshot

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
)

// These tests are inside the package so that they can supply a build that never ends, and one that panics.

func startAccessCache(t *testing.T) (*state.Store, *Cache) {
	store := state.NewStore()
	store.SetCluster(state.ConsulCluster{Datacenter: "dc1", DefaultAllow: true})
	store.SetRoots(state.Roots{TrustDomain: "test.consul", PEM: "root"})
	store.MarkSynced()
	c := New((*catalog.Store)(store), Options{Logger: slog.New(slog.DiscardHandler)})
	go c.Run(t.Context())
	return store, c
}

func dbInbound() *nodes.Inbound {
	return &nodes.Inbound{Inbound: mesh.Inbound{Callee: mesh.Callee{Service: mesh.Local("db")}, Name: "rules"}}
}

func TestADenyWaitsForNoOtherBuild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, c := startAccessCache(t)
		inbound := dbInbound()
		rules := c.watchRules(inbound, func() {})
		revoking := mesh.Assignment{Name: "db", Targets: []mesh.Target{{}}, Revoke: &inbound.Callee}
		endpoints := c.WatchEndpoints(withDigest(nodes.Assignment{Assignment: revoking}), func() {})
		watch(c.scheduler, buildSpec[int]{key: buildKey{proxyBuild, "endless"}, compute: func(*state.Reader, *int) (*int, []mesh.Problem) {
			<-t.Context().Done()
			return nil, nil
		}}, func() {})
		synctest.Wait()
		oldRules, oldEndpoints := rules.Get(), endpoints.Get()

		store.SetIntentions(api.ServiceIntentions, []api.ConfigEntry{&api.ServiceIntentionsConfigEntry{
			Name: "db", Sources: []*api.SourceIntention{{Name: "web", Action: api.IntentionActionDeny}},
		}}, false)
		synctest.Wait()
		if oldRules == nil || rules.Get() == oldRules || endpoints.Get() == oldEndpoints {
			t.Error("the rules, or the endpoints that carry them, did not change")
		}
	})
}

func TestAwaitAccessReturnsOnlyOnceAChangeIsBuilt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, c := startAccessCache(t)
		rules := c.watchRules(dbInbound(), func() {})
		synctest.Wait()
		old := rules.Get()
		// A slow build is ahead of the rules.
		watch(c.accessScheduler, buildSpec[int]{key: buildKey{accessBuild, "slow"}, compute: func(*state.Reader, *int) (*int, []mesh.Problem) {
			time.Sleep(time.Second)
			return nil, nil
		}}, func() {})
		synctest.Wait()

		store.SetIntentions(api.ServiceIntentions, []api.ConfigEntry{&api.ServiceIntentionsConfigEntry{
			Name: "db", Sources: []*api.SourceIntention{{Name: "web", Action: api.IntentionActionDeny}},
		}}, false)
		c.AwaitAccess(t.Context())
		if rules.Get() == old {
			t.Error("the rules are the old ones")
		}
	})
}

func TestAPanicInTheAccessRulesDeniesEveryone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, c := startAccessCache(t)
		access := c.WatchAccess("db", func() {})
		defer access.Close()
		inbound := dbInbound()
		inbound.HTTP = true
		access.Follow(inbound)
		current := func() *resource.Resource {
			time.Sleep(2 * maxRest)
			access.Refresh(func(resource.ID) {})
			return access.Resource(resource.ID{Type: resource.Extension, Name: "rules"})
		}
		allowing := current()
		denying := c.watchRules(inbound, func() {}).Get().denyAll.Resources[0]

		// Consul never sends a null permission.
		store.SetIntentions(api.ServiceIntentions, []api.ConfigEntry{&api.ServiceIntentionsConfigEntry{
			Name: "db", Sources: []*api.SourceIntention{{Name: "web", Permissions: []*api.IntentionPermission{nil}}},
		}}, false)
		if got := current(); got == allowing || got != denying || len(c.Findings()) != 1 {
			t.Errorf("the rules are %v, and the findings %v", got.Message(), c.Findings())
		}
	})
}
