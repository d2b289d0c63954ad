//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/internal/load"
)

const (
	// mostDenies is how many are timed under each load. There are fewer if they take over denyTime seconds.
	mostDenies = 100
	denyTime   = 90
	// denyLoads counts the loads of measureDenies.
	denyLoads = 3
)

// denyProbe denies the callers of one service in turn, and sees in its proxy's resources when each is gone. Under
// default deny those name just the callers that are allowed, whichever server made them.
type denyProbe struct {
	callee *instance
	// held has the bytes of the callee's resources, by type and name. The fleet's lock guards it.
	held map[string][]byte
}

// newDenyProbe takes the first instance that takes TCP calls, and gives its service callers to deny.
func newDenyProbe(m *realisticMesh, connected []*instance) *denyProbe {
	callee := connected[slices.IndexFunc(connected, func(i *instance) bool {
		return !i.service.http && len(i.service.callers) > 0 && len(i.service.callers) < len(m.services)/10
	})]
	for n := range denyLoads * mostDenies {
		callee.service.probes = append(callee.service.probes, fmt.Sprintf("probe%03d", n))
	}
	return &denyProbe{callee: callee, held: map[string][]byte{}}
}

func (d *denyProbe) look(r *load.Response) {
	for _, resource := range r.Resources {
		encoded, _ := proto.Marshal(resource.Message) // it has just been decoded
		d.held[string(r.Type)+resource.Name] = encoded
	}
	for _, name := range r.Removed {
		delete(d.held, string(r.Type)+name)
	}
}

func (d *denyProbe) allows(caller string) bool {
	for _, encoded := range d.held {
		if bytes.Contains(encoded, []byte(caller)) {
			return true
		}
	}
	return false
}

// deny returns the milliseconds from the start of the write until the callee's proxy ACKs the last of what it changes.
func (r *realisticRun) deny() (float64, error) {
	s := r.denies.callee.service
	caller := s.probes[0]
	s.probes = s.probes[1:]
	entry := s.intentions()
	entry.Sources = append(entry.Sources, &api.SourceIntention{Name: caller, Action: api.IntentionActionDeny})
	denied := r.fleet.expect(
		func(p *simulated) bool { return p.look != nil },
		func(*simulated) bool { return !r.denies.allows(caller) })
	select {
	case <-denied.done:
		return 0, fmt.Errorf("%s was not allowed before its deny", caller)
	default:
	}
	if err := r.mesh.writeEntries(entry); err != nil {
		return 0, err
	}
	return r.fleet.await(denied)
}

// timeDenies makes denies one after the other, while a load runs until its context ends.
func (r *realisticRun) timeDenies(name string, work func(context.Context) error) (times []float64) {
	r.measure(name, func() {
		ctx, cancel := context.WithTimeout(context.Background(), seconds(denyTime))
		defer cancel()
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return work(ctx) })
		group.Go(func() error {
			defer cancel()
			for len(times) < mostDenies && ctx.Err() == nil {
				// They must not keep step with the load, or with a server's rest after the last.
				time.Sleep(200*time.Millisecond + rand.N(200*time.Millisecond))
				took, err := r.deny()
				if err != nil {
					return err
				}
				times = append(times, took)
			}
			return nil
		})
		h.Check(r.t, group.Wait())
	})
	fmt.Printf("  timed %d denies\n", len(times))
	return times
}

func (r *realisticRun) measureDenies(add addFunc) {
	idle := r.timeDenies("deny-idle", func(context.Context) error { return nil })
	add("A deny at the callee while idle, median, ms", median(idle))
	add("The same, 99th percentile", quantile(idle, 0.99))
	inDeploy := r.timeDenies("deny-deploy", func(ctx context.Context) error {
		_, err := r.deploy(ctx)
		return err
	})
	add("In a rolling deploy, median", median(inDeploy))
	add("In a rolling deploy, 99th percentile", quantile(inDeploy, 0.99))
	inRebuild := r.timeDenies("deny-defaults", r.keepChangingDefaults)
	add("In changes of proxy-defaults, median", median(inRebuild))
	add("In changes of proxy-defaults, 99th percentile", quantile(inRebuild, 0.99))
}

// keepChangingDefaults changes every proxy's local cluster, and again as soon as all have that.
func (r *realisticRun) keepChangingDefaults(ctx context.Context) error {
	for n := 1; ctx.Err() == nil; n++ {
		timeout := time.Second + time.Duration(n)*time.Millisecond
		changed := r.fleet.expect(
			func(*simulated) bool { return true },
			func(p *simulated) bool { return p.appTimeout == timeout })
		err := r.mesh.writeEntries(&api.ProxyConfigEntry{
			Kind:   api.ProxyDefaults,
			Name:   api.ProxyConfigGlobal,
			Config: map[string]any{"local_connect_timeout_ms": timeout.Milliseconds()},
		})
		if err != nil {
			return err
		}
		took, err := r.fleet.await(changed)
		if err != nil {
			return err
		}
		fmt.Printf("  a change of proxy-defaults took %.0f ms\n", took)
	}
	return nil
}
