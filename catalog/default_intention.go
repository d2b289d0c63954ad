package catalog

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"

	"github.com/hashicorp/consul/api"
)

// pollDefaultIntention follows the default intention, which changes with a restart of Consul and wakes no query.
func (m *Mirror) pollDefaultIntention(ctx context.Context, cluster Cluster) {
	for m.options.DefaultAllow == nil && sleep(ctx, policyWait) {
		// The watches report an outage. Here the last confirmed value stays.
		if current, err := m.describeCluster(ctx); err == nil && current != cluster {
			m.log.Info("the default intention changed", "default_allow", current.DefaultAllow)
			cluster = current
			m.store.SetCluster(cluster)
		}
	}
}

// defaultIntention never guesses, since a wrong "allow" opens the whole mesh.
func (m *Mirror) defaultIntention(ctx context.Context, servers []*api.ServiceEntry, aclPolicy string) (allow bool, err error) {
	if m.options.DefaultAllow != nil {
		return *m.options.DefaultAllow, nil
	}
	options := (&api.QueryOptions{}).WithContext(ctx)
	if slices.ContainsFunc(servers, hasIntentionPolicy) {
		var self struct {
			DebugConfig struct{ DefaultIntentionPolicy string }
		}
		if _, err := m.client.Raw().Query("/v1/agent/self", &self, options); err != nil {
			return false, unconfirmed(err, `add agent_prefix "" { policy = "read" } to the token's policy`)
		}
		if policy := self.DebugConfig.DefaultIntentionPolicy; policy != "" {
			return policy == "allow", nil
		}
	}
	if aclPolicy == "deny" {
		return false, nil
	}
	// A client agent whose own config lacks the ACL policy reports "allow" whatever the servers do, so ask them.
	allow, err = m.serversAllow(options)
	return allow, unconfirmed(err, "give the token the policy: "+readPolicy)
}

// hasIntentionPolicy reports whether a server may be Consul 1.18 or later, which has default_intention_policy.
func hasIntentionPolicy(server *api.ServiceEntry) bool {
	var major, minor int
	_, err := fmt.Sscanf(server.Service.Meta["version"], "%d.%d", &major, &minor)
	return err != nil || major > 1 || minor >= 18
}

func (m *Mirror) serversAllow(options *api.QueryOptions) (bool, error) {
	nobody := "xds-probe-" + rand.Text()
	// The index is read on both sides of the check, since a wildcard written in between would pass for the default.
	before, wildcard, err := m.wildcardIntention(options)
	if err != nil {
		return false, err
	}
	if !wildcard {
		allowed, _, err := m.client.Connect().IntentionCheck(&api.IntentionCheck{Source: nobody, Destination: nobody}, options)
		if err != nil || !allowed {
			return false, err
		}
		if after, _, err := m.wildcardIntention(options); err != nil || after == before {
			return err == nil, err
		}
	}
	// An intention from * to * hides the default from that check, but the servers also apply it to an anonymous read.
	anonymous := *options
	anonymous.Token = "anonymous"
	_, _, err = m.client.KV().Get(nobody, &anonymous)
	if statusOf(err).Code == http.StatusForbidden {
		return false, nil
	}
	return err == nil, err
}

// wildcardIntention returns the version of the intentions for the destination *, and whether * is among their sources.
func (m *Mirror) wildcardIntention(options *api.QueryOptions) (version uint64, found bool, err error) {
	entry, _, err := m.client.ConfigEntries().Get(api.ServiceIntentions, "*", options)
	if statusOf(err).Code == http.StatusNotFound {
		return 0, false, nil
	}
	intentions, ok := entry.(*api.ServiceIntentionsConfigEntry)
	if !ok {
		return 0, false, err
	}
	return intentions.ModifyIndex, slices.ContainsFunc(intentions.Sources, func(s *api.SourceIntention) bool {
		return s.Name == "*" && s.Peer == ""
	}), nil
}

func unconfirmed(err error, grant string) error {
	if statusOf(err).Code != http.StatusForbidden {
		return err
	}
	return &obstacle{
		cause:    "the token may not confirm whether calls with no intention are allowed",
		fix:      "pass --default-intention allow or deny, or " + grant,
		patience: tokenPatience,
	}
}
