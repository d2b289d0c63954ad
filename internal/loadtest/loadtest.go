// Package loadtest measures an ADS server. It registers a synthetic mesh in Consul, connects a simulated Envoy for each
// sidecar, changes endpoints, and times their arrival.
package loadtest

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/load"
)

// Options describe a run.
type Options struct {
	Consul *api.Client
	// Client is the model for each proxy's connection. Its Node is filled in, and with Tokens its Token.
	Client load.Config
	// Prefix starts the name of everything that is registered.
	Prefix   string
	Proxies  int
	Services int
	// Upstreams is how many of the Services each proxy calls.
	Upstreams int
	// Instances is how many each service has.
	Instances int
	Changes   int
	// Rate is changes a second. At zero, each change waits until the one before has reached all of its proxies.
	Rate float64
	// Tokens creates an ACL token for each proxy, as Nomad does.
	Tokens bool
	// Reconnect makes a proxy whose stream ends try again, as Envoy does. Otherwise that fails the run.
	Reconnect bool
	// Timeout is how long the proxies may take to get their first configuration, or a change.
	Timeout  time.Duration
	Progress func(format string, args ...any)
	// BeforeProxy, if set, is called before each proxy starts, and holds up the rest.
	BeforeProxy func(n int)
}

func (o Options) check() error {
	const (
		mostProxies   = 100_000
		mostChanges   = 50_000
		mostInstances = movedPorts - firstPort
	)
	sizesPositive := min(o.Proxies, o.Services, o.Upstreams, o.Instances) >= 1
	// A Rate that is not a number fails this too.
	pacingValid := o.Changes >= 0 && o.Rate >= 0 && o.Timeout > 0
	tooLarge := max(o.Proxies, o.Services) > mostProxies ||
		max(o.Changes, o.Upstreams) > mostChanges ||
		o.Instances > mostInstances
	switch {
	case !regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,30}$`).MatchString(o.Prefix):
		return errors.New("--prefix must be up to 31 letters, digits and dashes")
	case !sizesPositive || !pacingValid:
		return errors.New("the sizes and --timeout must be positive, and --changes and --rate not negative")
	case o.Upstreams > o.Services:
		return fmt.Errorf("--upstreams is %d but there are only %d --services", o.Upstreams, o.Services)
	case tooLarge:
		return fmt.Errorf(
			"a run has at most %d proxies and services, %d changes and upstreams, and %d instances of a service",
			mostProxies, mostChanges, mostInstances)
	}
	return nil
}

// Run registers a mesh, measures it, and removes it again however the run ends, also when ctx does.
func Run(ctx context.Context, options Options) (report Report, err error) {
	m, err := NewMesh(ctx, options)
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, m.Remove()) }()
	if err := m.Register(ctx); err != nil {
		return report, err
	}
	fleet := m.Connect(ctx)
	defer fleet.Close()
	if err := fleet.AwaitConfig(); err != nil {
		return report, err
	}
	if err := fleet.MakeChanges(); err != nil {
		return report, err
	}
	return fleet.Report(), fleet.Verify()
}
