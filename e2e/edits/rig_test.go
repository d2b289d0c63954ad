// Package edits gives the same edits to package edit and to real Consul, and compares what they make of them. Unlike
// the other end-to-end tests, it looks inside the server.
package edits

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/catalog"
	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/internal/edit"
	"github.com/xds/xds/internal/state"
)

func TestMain(m *testing.M) {
	h.UsePorts(h.EditsPorts)
	m.Run()
}

// rig is a Consul and a mirror of it.
type rig struct {
	// Consul is the agent that takes the edits.
	*h.Consul
	t     *testing.T
	store *state.Store
}

func startRig(t *testing.T) *rig {
	t.Helper()
	if _, err := exec.LookPath("consul"); err != nil {
		const reason = "this test needs consul on PATH; make test installs it"
		if os.Getenv("CI") == "true" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{})
	store := catalog.NewStore()
	options := catalog.Options{Logger: slog.New(slog.DiscardHandler), Settings: &catalog.Settings{Wait: time.Second}}
	mirror, err := catalog.NewMirror(&api.Config{Address: "http://" + consul.HTTP}, store, options)
	h.Check(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = mirror.Run(ctx) })
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	r := &rig{Consul: consul, t: t, store: (*state.Store)(store)}
	select {
	case <-r.store.Synced():
	case <-time.After(h.Patience):
		t.Fatal("the mirror has not synced")
	}
	return r
}

// useClient gives all further edits to a new client agent.
func (r *rig) useClient() {
	config := map[string]any{"node_name": "client", "server": false, "bootstrap": false, "retry_join": []string{r.LAN}}
	r.Consul = h.StartConsul(r.t, h.ConsulOptions{Config: config})
	// The state shows a node only by its services.
	r.Register(`{Name: anchor}`)
	r.await("the client's node", func(view *state.Reader) bool {
		instances := view.Instances("anchor")
		return len(instances) > 0 && len(instances[0].Checks) > 0
	})
}

func (r *rig) await(what string, has func(*state.Reader) bool) {
	r.t.Helper()
	h.Eventually(r.t, "the mirror to have "+what, func() error {
		if !has(r.store.View().Reader()) {
			return errors.New("it has not")
		}
		return nil
	})
}

// A step is the text of a file, or "delete KIND/NAME".
type step string

func (s step) deletion() (kind, name string, ok bool) {
	target, ok := strings.CutPrefix(string(s), "delete ")
	kind, name, _ = strings.Cut(target, "/")
	return kind, name, ok
}

func (s step) isService() bool {
	return strings.HasPrefix(strings.TrimLeft(string(s), `{"`), "service")
}

func requestOf(steps ...step) (request edit.Request) {
	for i, s := range steps {
		if kind, name, ok := s.deletion(); ok {
			request.Deletes = append(request.Deletes, kind+"/"+name)
		} else {
			request.Files = append(request.Files, edit.File{Name: fmt.Sprint(i), Text: string(s)})
		}
	}
	return request
}

// run gives a step to Consul's command line, and returns its refusal.
func (r *rig) run(s step) error {
	file := "edit.hcl"
	if strings.HasPrefix(string(s), "{") {
		file = "edit.json"
	}
	address := "-http-addr=" + r.HTTP
	var args []string
	switch kind, name, isDeletion := s.deletion(); {
	case isDeletion && kind == "service":
		args = []string{"services", "deregister", address, "-id", name}
	case isDeletion:
		args = []string{"config", "delete", address, "-kind", kind, "-name", name}
	case s.isService():
		args = []string{"services", "register", address, h.WriteFile(r.t, file, string(s))}
	default:
		args = []string{"config", "write", address, h.WriteFile(r.t, file, string(s))}
	}
	output, err := h.Command("consul", args...).CombinedOutput()
	if !r.Running() {
		r.t.Fatalf("Consul has ended at %s", s)
	}
	if err != nil {
		return fmt.Errorf("%s", output)
	}
	return nil
}

// entries returns the mirror's state once it has Consul's config entries.
func (r *rig) entries() (view state.View) {
	r.t.Helper()
	indexes := map[string][]uint64{}
	for _, kind := range state.EntryKinds() {
		if kind.SinceMinor <= 14 {
			listed, _, err := r.Client.ConfigEntries().List(kind.Name, nil)
			h.Check(r.t, err)
			indexes[kind.Name] = modifyIndexes(listed)
		}
	}
	h.Eventually(r.t, "the mirror to have the entries", func() error {
		view = r.store.View()
		for kind, want := range indexes {
			if got := modifyIndexes(view.Reader().Entries(kind)); !slices.Equal(got, want) {
				return fmt.Errorf("the indexes of %s are %v, not %v", kind, got, want)
			}
		}
		return nil
	})
	return view
}

func modifyIndexes(entries []api.ConfigEntry) (indexes []uint64) {
	for _, entry := range entries {
		indexes = append(indexes, entry.GetModifyIndex())
	}
	slices.Sort(indexes)
	return indexes
}

// refusalOf returns a mistake or a Refusal, or "".
func refusalOf(outcome edit.Outcome, err error) string {
	if err != nil {
		return err.Error()
	}
	return outcome.Edits[len(outcome.Edits)-1].Refusal
}
