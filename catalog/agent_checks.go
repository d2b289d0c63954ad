package catalog

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/state"
)

const (
	// agentPollEvery paces the reads of an agent's checks, which cannot block.
	agentPollEvery = 500 * time.Millisecond
	// firstOutputWithin gives a new check of the usual interval, 10 s, time for its first run.
	firstOutputWithin = 12 * time.Second
)

// agentPoller reads the checks of a node from its agent. The catalog learns their exposed ports only minutes later.
//
// An agent names its node only in its checks, unless the token has agent:read. So our own agent counts as the node's
// once it shows a check of that node, and as another's once it shows a check of another.
type agentPoller struct {
	mirror  *Mirror
	node    string
	address string

	// client leads to our own agent, until the one at address has shown checks of the node.
	client *api.Client
	// wrongAgent is set once client has shown a check of another node.
	wrongAgent bool
	// probes is the last answer.
	probes []state.Probe
	// noOutputSince holds, by ID, the checks that have shown no URL.
	noOutputSince map[string]time.Time
	// xds is the last result of xdsAddress.
	xds        string
	xdsFoundAt time.Time
}

func (p *agentPoller) fetch(ctx context.Context) ([]state.Probe, error) {
	checks, err := p.readChecks(ctx)
	if err != nil {
		return nil, err
	}
	probes := state.ProbesOf(checks)
	if err := p.confirmGone(ctx, probes); err != nil {
		return nil, err
	}
	p.probes = state.KeepKnownURLs(probes, p.probes)
	p.markMissingOutput(time.Now())
	for i := range p.probes {
		p.probes[i].AgentXDS = p.xdsAddress(ctx)
	}
	return p.probes, nil
}

// confirmGone returns an error if a known probe is missing only because the agent hides its service from our token.
func (p *agentPoller) confirmGone(ctx context.Context, probes []state.Probe) error {
	for _, known := range p.probes {
		if !slices.ContainsFunc(probes, func(probe state.Probe) bool { return probe.ID == known.ID }) {
			if _, _, err := p.client.Agent().Service(known.ServiceID, withContext(ctx)); acl.IsRefusal(err) {
				return err
			}
		}
	}
	return nil
}

// readChecks asks the agent that it asked last, and the one at the node's address if that may be the wrong one.
func (p *agentPoller) readChecks(ctx context.Context) (checks []*api.HealthCheck, err error) {
	if !p.wrongAgent {
		checks, p.wrongAgent, err = agentChecks(ctx, p.client, p.node)
		if err != nil {
			return nil, err
		}
	}
	nothingSeen := len(checks) == 0 && p.probes == nil
	if !p.wrongAgent && !nothingSeen {
		return checks, nil
	}
	remote, err := p.mirror.remoteAgent(p.address)
	if err != nil {
		return nil, err
	}
	checks, _, err = agentChecks(ctx, remote, p.node)
	if err != nil {
		return nil, err
	}
	if len(checks) > 0 {
		p.client = remote
		p.wrongAgent = false
		p.xdsFoundAt = time.Time{}
	}
	return checks, nil
}

// markMissingOutput sets NoOutput on the probes that should have shown a URL by now.
func (p *agentPoller) markMissingOutput(now time.Time) {
	since := map[string]time.Time{}
	for i, probe := range p.probes {
		if probe.LastTarget == "" {
			since[probe.ID] = cmp.Or(p.noOutputSince[probe.ID], now)
			p.probes[i].NoOutput = now.Sub(since[probe.ID]) > firstOutputWithin
		}
	}
	p.noOutputSince = since
}

// agentChecks returns an agent's checks of the node, and whether it has checks of another.
func agentChecks(ctx context.Context, client *api.Client, node string) ([]*api.HealthCheck, bool, error) {
	var byID map[string]*api.HealthCheck
	_, err := client.Raw().Query("/v1/agent/checks", &byID, withContext(ctx))
	var checks []*api.HealthCheck
	for _, check := range byID {
		if state.Fold(check.Node) != node {
			return nil, true, nil
		}
		checks = append(checks, check)
	}
	return checks, false, err
}

// remoteAgent returns a client for another node's agent. Anyone who may register a node chooses its address, and our
// token goes there, so only the ranges that the operator listed are allowed.
func (m *Mirror) remoteAgent(address string) (*api.Client, error) {
	ip, _ := netip.ParseAddr(address)
	allowed := slices.ContainsFunc(m.settings.AgentRanges, func(p netip.Prefix) bool { return p.Contains(ip.Unmap()) })
	if !allowed {
		return nil, fmt.Errorf(
			"the agent that xds talks to has no checks of this node, and %s is outside --agent-cidr", address)
	}
	config := *m.config
	config.Address = net.JoinHostPort(address, agentPort(m.config))
	other := m.transport.over(m.transport.next)
	other.throttle = nil
	if strings.HasPrefix(m.config.Address, "/") {
		// The shared pool dials our own agent's socket, whatever the address.
		other.next = config.Transport
	}
	config.HttpClient = other.client()
	return api.NewClient(&config)
}

// agentPort returns the port of our own agent, or else the usual one for its scheme.
func agentPort(config *api.Config) string {
	_, port, err := net.SplitHostPort(config.Address)
	switch {
	case err == nil:
		return port
	case config.Scheme == "http":
		return "8500"
	case config.Scheme == "https":
		return "8501"
	}
	return ""
}
