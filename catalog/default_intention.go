package catalog

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/mesh"
)

// defaultIntention reports whether calls with no intention are allowed. It never guesses, since a wrong "allow" opens
// the whole mesh.
func (m *Mirror) defaultIntention(ctx context.Context, servers []*api.ServiceEntry, aclPolicy string) (bool, error) {
	if m.settings.DefaultAllow != nil {
		return *m.settings.DefaultAllow, nil
	}
	options := withContext(ctx)
	var policy string
	// Consul 1.18 added default_intention_policy.
	if newestMinor(servers) >= 18 {
		var self struct {
			DebugConfig struct{ DefaultIntentionPolicy string }
		}
		if _, err := m.client.Raw().Query("/v1/agent/self", &self, options); err != nil {
			return false, unconfirmed(err, agentUnreadable, `add agent_prefix "" { policy = "read" } to the token's policy`)
		}
		policy = self.DebugConfig.DefaultIntentionPolicy
	}
	if policy == "allow" {
		return true, m.confirmAgentsAllow(options)
	}
	m.store.ClearProblem(mesh.DefaultAllowOfOneAgent)
	if policy != "" || aclPolicy == "deny" {
		return false, nil
	}
	// A client agent whose own config lacks the ACL policy reports "allow" whatever the servers do, so ask them.
	allow, err := m.serversAllow(options)
	return allow, unconfirmed(err, intentionsUnreadable, "give the token the policy: "+readPolicy)
}

// confirmAgentsAllow reports an agent whose default_intention_policy is allow, unless the servers agree. In Consul that
// setting opens only the agent's own proxies, and here it opens all.
func (m *Mirror) confirmAgentsAllow(options *api.QueryOptions) error {
	confirmed, err := m.serversAllow(options)
	switch {
	case confirmed:
		m.store.ClearProblem(mesh.DefaultAllowOfOneAgent)
	case err == nil || acl.IsDenied(err):
		m.store.SetProblem(mesh.NewProblem(mesh.DefaultAllowOfOneAgent, mesh.AboutMesh.Described("the default intention"),
			`this server's agent has default_intention_policy = "allow", so every proxy admits calls with no intention, `+
				"but the ACLs deny by default and the servers do not confirm it",
			"pass --default-intention allow if that is meant, or else --default-intention deny"))
	default:
		return err
	}
	return nil
}

// serversAllow asks the servers for their verdict on a call between services that do not exist.
func (m *Mirror) serversAllow(options *api.QueryOptions) (bool, error) {
	nobody := "xds-probe-" + rand.Text()
	// The intentions are read on both sides of the check, since a wildcard in between would pass for the default.
	before, wildcard, err := m.wildcardIntention(nobody, options)
	if err != nil {
		return false, err
	}
	if !wildcard {
		check := &api.IntentionCheck{Source: nobody, Destination: nobody}
		allowed, _, err := m.client.Connect().IntentionCheck(check, options)
		if err != nil || !allowed {
			return false, err
		}
		after, _, err := m.wildcardIntention(nobody, options)
		if err != nil {
			return false, err
		}
		if after == before {
			return true, nil
		}
	}
	// An intention from * to * hides the default from that check, but the servers also apply it to an anonymous read.
	anonymous := *options
	anonymous.Token = "anonymous"
	_, _, err = m.client.KV().Get(nobody, &anonymous)
	if acl.IsDenied(err) {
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
	fromAnyone := func(i *api.Intention) bool { return i.SourceName == "*" && i.SourcePeer == "" }
	return meta.LastIndex, slices.ContainsFunc(matches[nobody], fromAnyone), nil
}

// unconfirmed turns a denial into a setupError whose fix includes grant. It returns any other err as it is.
func unconfirmed(err error, kind setupErrorKind, grant string) error {
	if !acl.IsDenied(err) {
		return err
	}
	return &setupError{
		kind:     kind,
		cause:    "the token may not confirm whether calls with no intention are allowed",
		fix:      "pass --default-intention allow or deny, or " + grant,
		retryFor: tokenDelay,
	}
}
