package catalog

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

// connect waits until Consul answers, and checks that it can be mirrored.
func (m *Mirror) connect(ctx context.Context) (state.ConsulCluster, error) {
	retry := newRetry()
	// These describe the current run of failures of one kind.
	var (
		kind   setupErrorKind
		since  time.Time
		warned bool
	)
	for {
		cluster, err := m.describeCluster(ctx)
		if err == nil || ctx.Err() != nil {
			return cluster, err
		}
		failure := m.whileJoining(ctx, explainError(m.config, err))
		if failure.kind != kind {
			// No warning yet: this may be a port of another protocol that hung up before it could be recognised.
			kind = failure.kind
			since = time.Now()
			warned = false
		} else if failure.retryFor == forever && !warned {
			m.log.Warn("waiting for Consul", "cause", failure.cause, "fix", failure.fix)
			warned = true
		}
		if failure.retryFor != forever && time.Since(since) >= failure.retryFor {
			return state.ConsulCluster{}, failure
		}
		await.Sleep(ctx, retry.NextBackOff())
	}
}

// whileJoining gives a token for ever to appear in a secondary datacenter that has yet to reach its primary. No token
// works there until then, which may take a mesh gateway.
func (m *Mirror) whileJoining(ctx context.Context, failure *setupError) *setupError {
	if failure.retryFor != tokenDelay {
		return failure
	}
	status, _, err := m.client.ACL().Replication(withContext(ctx))
	if err != nil || !status.Enabled || !status.LastSuccess.IsZero() {
		return failure
	}
	return &setupError{
		kind:     joining,
		cause:    fmt.Sprintf("this datacenter has no ACLs from its primary %q yet", status.SourceDatacenter),
		fix:      "if this lasts, check the servers' WAN join or primary_gateways, and their replication token",
		retryFor: forever,
	}
}

// pollCluster follows the default intention and the version, which change with a restart of Consul and wake no query.
func (m *Mirror) pollCluster(ctx context.Context, cluster state.ConsulCluster) {
	for await.Sleep(ctx, globalWait) {
		current, err := m.describeCluster(ctx)
		// The watches report an outage. Here the last confirmed value stays.
		if err != nil || reflect.DeepEqual(current, cluster) {
			continue
		}
		if current.DefaultAllow != cluster.DefaultAllow {
			m.log.Info("the default intention changed", "default_allow", current.DefaultAllow)
		}
		cluster = current
		m.store.SetCluster(cluster)
	}
}

// describeCluster reads the datacenter and the default intention, and records the servers' versions.
func (m *Mirror) describeCluster(ctx context.Context) (state.ConsulCluster, error) {
	if err := m.detectEdition(ctx); err != nil {
		return state.ConsulCluster{}, err
	}
	servers, meta, err := m.servers(ctx)
	if err != nil {
		return state.ConsulCluster{}, err
	}
	if m.settings.RequireACLs && meta.DefaultACLPolicy != "deny" {
		return state.ConsulCluster{}, &setupError{
			kind: noDefaultDeny,
			cause: "Consul has no default-deny ACLs, so anyone who reaches the xDS port " +
				"could obtain any service's private key",
			fix: "listen on loopback or a unix socket, turn on ACLs, or pass --insecure",
		}
	}
	m.aclsDeny.Store(meta.DefaultACLPolicy == "deny")
	m.versions.record(servers)
	allow, err := m.defaultIntention(ctx, servers, meta.DefaultACLPolicy)
	agent := m.agentConfig(ctx)
	return state.ConsulCluster{
		Datacenter:              servers[0].Node.Datacenter,
		DefaultAllow:            allow,
		Version:                 oldestVersion(servers),
		JWT:                     newestMinor(servers) >= 16,
		ChainIPs:                newestMinor(servers) >= 16,
		ChecksOverrides:         anyMayBe(servers, version{2, 0, 4}),
		SidecarsNormalize:       anyMayBe(servers, version{1, 20, 1}),
		GatewaysNormalize:       anyMayBe(servers, version{2, 0, 0}),
		HidesClientCert:         anyMayBe(servers, version{2, 0, 1}),
		HidesClientCertFromGRPC: anyMayBe(servers, version{2, 0, 3}),
		PostQuantum:             anyMayBe(servers, version{2, 1, 0}),
		DNSDomain:               agent.dnsDomain,
		DNSAltDomain:            agent.dnsAltDomain,
		VirtualRanges:           agent.ranges,
		IPv6Defaults:            newestMinor(servers) >= 22,
		LacksMeshRead:           m.lacksMeshRead(ctx),
		Enterprise:              m.transport.enterprise.Load(),
	}, err
}

// servers returns Consul's servers. They are always in the catalog, so they show the datacenter, the version and
// whether we can read at all.
func (m *Mirror) servers(ctx context.Context) ([]*api.ServiceEntry, *api.QueryMeta, error) {
	options := &api.QueryOptions{RequireConsistent: true}
	servers, meta, err := m.client.Health().Service("consul", "", false, options.WithContext(ctx))
	if err == nil && len(servers) == 0 {
		err = m.missingRights(ctx)
	}
	return servers, meta, err
}

// missingRights returns an error that says what a token lacks, if it is shown no servers.
func (m *Mirror) missingRights(ctx context.Context) error {
	services, _, err := m.client.Catalog().Services(withContext(ctx))
	if err != nil {
		return err
	}
	kind := servicesUnreadable
	unreadable := "services and nodes"
	policy := readPolicy
	if _, ok := services["consul"]; ok {
		kind = nodesUnreadable
		unreadable = "nodes"
		policy = `node_prefix "" { policy = "read" }`
	}
	if m.transport.enterprise.Load() {
		unreadable += " of the default namespace, or the agent is not in the default partition"
	}
	return &setupError{
		kind:     kind,
		cause:    "the token for Consul cannot read " + unreadable,
		fix:      "set CONSUL_HTTP_TOKEN or --consul-token-file to a token with the policy: " + policy,
		retryFor: tokenDelay,
	}
}
