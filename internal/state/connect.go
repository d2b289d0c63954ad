package state

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

// tokenPatience is how long a token or its rights may take to appear: both replicate, and are often made a moment late.
const tokenPatience = 10 * time.Second

const readPolicy = `service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }`

// obstacle is why Consul cannot be used, and what to do about it.
type obstacle struct {
	cause, fix string
	// patience is how long to keep trying. Negative is for ever.
	patience time.Duration
}

func (o *obstacle) Error() string { return o.cause + "; " + o.fix }

// connect waits until Consul answers, and checks that it can be mirrored.
func (m *Mirror) connect(ctx context.Context) (Cluster, error) {
	retry := newRetry()
	var last obstacle
	var since time.Time
	var warned bool
	for {
		cluster, err := m.describeCluster(ctx)
		if err == nil || ctx.Err() != nil {
			return cluster, err
		}
		o := m.explain(err)
		// The first failure may be a port of another protocol that hung up before it could be recognised.
		if o.fix != last.fix {
			last, since, warned = *o, time.Now(), false
		} else if o.patience < 0 && !warned {
			m.log.Warn("waiting for Consul", "cause", o.cause, "fix", o.fix)
			warned = true
		}
		if o.patience >= 0 && time.Since(since) >= o.patience {
			return Cluster{}, o
		}
		sleep(ctx, retry.NextBackOff())
	}
}

func (m *Mirror) describeCluster(ctx context.Context) (Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	servers, meta, err := m.servers(ctx)
	if err != nil {
		return Cluster{}, err
	}
	if m.options.RequireACLs && meta.DefaultACLPolicy != "deny" {
		return Cluster{}, &obstacle{
			cause: "Consul has no default-deny ACLs, so anyone who reaches the xDS port could obtain any service's private key",
			fix:   "listen on loopback or a unix socket, turn on ACLs, or pass --insecure",
		}
	}
	m.noteVersions(servers)
	allow, err := m.defaultIntention(ctx, servers, meta.DefaultACLPolicy)
	return Cluster{Datacenter: servers[0].Node.Datacenter, DefaultAllow: allow, ChainIPs: mayRun(servers, 16)}, err
}

// servers are always in the catalog, so they show the datacenter, the version and whether we can read at all.
func (m *Mirror) servers(ctx context.Context) ([]*api.ServiceEntry, *api.QueryMeta, error) {
	servers, meta, err := m.client.Health().Service("consul", "", false, (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
	if err == nil && len(servers) == 0 {
		err = m.missingRights(ctx)
	}
	return servers, meta, err
}

// mayRun reports whether any server may be of Consul 1.minor or later.
func mayRun(servers []*api.ServiceEntry, minor int) bool {
	return slices.ContainsFunc(servers, func(server *api.ServiceEntry) bool { return minorOf(server, minor) >= minor })
}

// minorOf returns the N of a server's version 1.N. Any later major version is above them all.
func minorOf(server *api.ServiceEntry, unknown int) int {
	var major, minor int
	switch _, err := fmt.Sscanf(server.Service.Meta["version"], "%d.%d", &major, &minor); {
	case err != nil:
		return unknown
	case major > 1:
		return math.MaxInt
	}
	return minor
}

func (m *Mirror) missingRights(ctx context.Context) error {
	services, _, err := m.client.Catalog().Services(new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return err
	}
	what, policy := "services and nodes", readPolicy
	if _, ok := services["consul"]; ok {
		what, policy = "nodes", `node_prefix "" { policy = "read" }`
	}
	return &obstacle{
		cause:    "the token for Consul cannot read " + what,
		fix:      "set CONSUL_HTTP_TOKEN or --consul-token-file to a token with the policy: " + policy,
		patience: tokenPatience,
	}
}

func (m *Mirror) explain(err error) *obstacle {
	if known, ok := errors.AsType[*obstacle](err); ok {
		return known
	}
	at := "Consul at " + m.config.Scheme + "://" + m.config.Address
	const address = "CONSUL_HTTP_ADDR or --consul-addr"
	status := statusOf(err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	transport, unanswered := errors.AsType[*url.Error](err)
	if unanswered {
		err = transport.Err
	}
	text := strings.Join(strings.Fields(fmt.Sprintf("%.200s", err)), " ")
	// The second is net/http's word for a server that speaks first, as a gRPC port does.
	notHTTP := strings.Contains(text, "malformed HTTP") || strings.HasPrefix(text, "readLoopPeekFailLocked: %!w(<nil>)")
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return &obstacle{cause: at + " speaks plain HTTP", fix: "use http:// in " + address + " and unset CONSUL_HTTP_SSL"}
	case strings.Contains(status.Body, "HTTP request to an HTTPS server"):
		return &obstacle{cause: at + " speaks HTTPS", fix: "use https:// in " + address}
	case untrusted:
		return &obstacle{
			cause: "the certificate of " + at + " is not trusted: " + text,
			fix:   "set CONSUL_CACERT to its CA, and CONSUL_TLS_SERVER_NAME to a name in it",
		}
	case strings.Contains(text, "tls: certificate required"), strings.Contains(text, "tls: bad certificate"):
		return &obstacle{cause: at + " wants a client certificate", fix: "set CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY"}
	case status.Code == http.StatusForbidden:
		return &obstacle{
			cause:    at + " refuses the token: " + text,
			fix:      "set CONSUL_HTTP_TOKEN or --consul-token-file to the SecretID of a token with the policy: " + readPolicy,
			patience: tokenPatience,
		}
	case status.Code >= 500 || status.Code == http.StatusTooManyRequests:
		return &obstacle{cause: at + " is not ready: " + text, fix: "if this lasts, check that the servers have a leader", patience: -1}
	case unanswered && !notHTTP, errors.Is(err, context.DeadlineExceeded):
		return &obstacle{cause: at + " does not answer: " + text, fix: "start Consul, or correct " + address, patience: -1}
	}
	return &obstacle{
		cause: "the server at " + m.config.Address + " is not Consul's HTTP API: " + text,
		fix:   "correct " + address + "; the usual ports are 8500 for HTTP and 8501 for HTTPS",
	}
}
