package state

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"

	"github.com/hashicorp/consul/api"
)

// pollCluster follows the default intention and the version, which change with a restart of Consul and wake no query.
func (m *Mirror) pollCluster(ctx context.Context, cluster Cluster) {
	for sleep(ctx, policyWait) {
		// The watches report an outage. Here the last confirmed value stays.
		if current, err := m.describeCluster(ctx); err == nil && current != cluster {
			if current.DefaultAllow != cluster.DefaultAllow {
				m.log.Info("the default intention changed", "default_allow", current.DefaultAllow)
			}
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
	// Consul 1.18 added default_intention_policy.
	if mayRun(servers, 18) {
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

func (m *Mirror) serversAllow(options *api.QueryOptions) (bool, error) {
	nobody := "xds-probe-" + rand.Text()
	// The intentions are read on both sides of the check, since a wildcard in between would pass for the default.
	before, wildcard, err := m.wildcardIntention(nobody, options)
	if err != nil {
		return false, err
	}
	if !wildcard {
		allowed, _, err := m.client.Connect().IntentionCheck(&api.IntentionCheck{Source: nobody, Destination: nobody}, options)
		if err != nil || !allowed {
			return false, err
		}
		if after, _, err := m.wildcardIntention(nobody, options); err != nil || after == before {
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

// wildcardIntention returns the index of the intentions, and whether one of them is from * to *.
func (m *Mirror) wildcardIntention(nobody string, options *api.QueryOptions) (index uint64, found bool, err error) {
	match := &api.IntentionMatch{By: api.IntentionMatchDestination, Names: []string{nobody}}
	matches, meta, err := m.client.Connect().IntentionMatch(match, options)
	if err != nil {
		return 0, false, err
	}
	return meta.LastIndex, slices.ContainsFunc(matches[nobody], func(i *api.Intention) bool {
		return i.SourceName == "*" && i.SourcePeer == ""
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
