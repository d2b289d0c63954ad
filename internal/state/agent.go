package state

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
)

// agentEvery paces the reads of an agent's checks, which cannot block.
const agentEvery = 500 * time.Millisecond

// muteAfter gives a new check of the usual interval, 10 s, time for its first run.
const muteAfter = 12 * time.Second

// agentFetcher reads the checks of a node from its agent. The catalog learns their exposed ports only minutes later.
func (m *Mirror) agentFetcher(node, address string) func(context.Context) ([]Probe, error) {
	// An agent names its node only in its checks, unless the token has agent:read. So ours counts as the node's
	// once it shows a check of that node, and as another's once it shows a check of another.
	client, foreign := m.client, false
	var last []Probe
	var silentSince map[string]time.Time
	return func(ctx context.Context) ([]Probe, error) {
		var checks []*api.HealthCheck
		var err error
		if !foreign {
			if checks, foreign, err = agentChecks(ctx, client, node); err != nil {
				return nil, err
			}
		}
		if foreign || len(checks) == 0 && last == nil {
			remote, err := m.remoteAgent(address)
			if err != nil {
				return nil, err
			}
			if checks, _, err = agentChecks(ctx, remote, node); err != nil {
				return nil, err
			}
			if len(checks) > 0 {
				client, foreign = remote, false
			}
		}
		last = keepDialled(probes(checks), last)
		silentSince = markMute(last, silentSince, time.Now())
		return last, nil
	}
}

// keepDialled keeps a known path against an output without a URL, as after the agent's restart, and against a redirect.
func keepDialled(list, last []Probe) []Probe {
	for i, probe := range list {
		j := slices.IndexFunc(last, func(p Probe) bool { return p.ID == probe.ID && p.Dialled != "" })
		if j >= 0 && (probe.Dialled == "" || probe.doubtful && parseURL(probe.Dialled).Path != parseURL(last[j].Dialled).Path) {
			list[i].Dialled = last[j].Dialled
		}
	}
	return list
}

// markMute returns since when each check has had no output.
func markMute(list []Probe, last map[string]time.Time, now time.Time) map[string]time.Time {
	since := map[string]time.Time{}
	for i, probe := range list {
		if probe.Dialled == "" {
			since[probe.ID] = cmp.Or(last[probe.ID], now)
			list[i].Mute = now.Sub(since[probe.ID]) > muteAfter
		}
	}
	return since
}

// agentChecks returns an agent's checks of the node, and whether it has checks of another.
func agentChecks(ctx context.Context, client *api.Client, node string) (checks []*api.HealthCheck, foreign bool, err error) {
	var byID map[string]*api.HealthCheck
	_, err = request(ctx, &api.QueryOptions{}, func(options *api.QueryOptions) (*api.QueryMeta, error) {
		return client.Raw().Query("/v1/agent/checks", &byID, options)
	})
	for _, check := range byID {
		if fold(check.Node) != node {
			return nil, true, nil
		}
		checks = append(checks, check)
	}
	return checks, false, err
}

// remoteAgent returns a client for another node's agent. Anyone who may register a node chooses its address, and our
// token goes there, so only the ranges that the operator listed are dialled.
func (m *Mirror) remoteAgent(address string) (*api.Client, error) {
	ip, _ := netip.ParseAddr(address)
	if !slices.ContainsFunc(m.options.AgentRanges, func(p netip.Prefix) bool { return p.Contains(ip.Unmap()) }) {
		return nil, fmt.Errorf("the agent that xds talks to has no checks of this node, and %s is outside --agent-cidr", address)
	}
	config := *m.config
	_, port, err := net.SplitHostPort(config.Address)
	if err != nil {
		port = map[string]string{"http": "8500", "https": "8501"}[config.Scheme]
	}
	config.Address = net.JoinHostPort(address, port)
	if strings.HasPrefix(m.config.Address, "/") {
		// The shared HTTP client dials our own agent's socket, whatever the address.
		config.HttpClient = m.transport.client(config.Transport)
	}
	return api.NewClient(&config)
}
