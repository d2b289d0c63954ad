package catalog

import (
	"cmp"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Defaults of Settings.
const (
	DefaultWait = time.Minute
	// DefaultWatches leaves room, under an agent's limit of 200 connections per address, for our other queries and
	// for those that a previous process abandoned.
	DefaultWatches = 60
)

// otherConnections covers the global queries, refetches, lookups, token checks and certificates.
const otherConnections = 64

// Options tune a Mirror. The zero value is usable.
type Options struct {
	Logger *slog.Logger
	// Settings may be nil. It is a pointer so that Options can be compared.
	Settings *Settings
}

// Settings say how a Mirror reads Consul. The zero value is usable.
type Settings struct {
	// Wait is the longest that a health query blocks.
	Wait time.Duration
	// Watches is how many service names get a blocking query of their own. On HTTP/2 they all do.
	Watches int
	// DefaultAllow overrides the default intention that Consul reports.
	DefaultAllow *bool
	// Token, if set, gives the token for each request, in place of the one in the api.Config.
	Token func() string
	// RequireACLs makes Run fail unless Consul denies by default.
	RequireACLs bool
	// HealthGrace is the grace period of an instance whose checks fail only because its agent is away or has
	// restarted. Zero is off.
	HealthGrace time.Duration
	// AgentRanges holds the addresses at which other nodes' agents may be asked for checks, with the Mirror's token.
	AgentRanges []netip.Prefix
	// VirtualRanges holds the ranges in which Consul assigns virtual IPs, besides its defaults and those that the agent
	// shows.
	VirtualRanges []netip.Prefix
	// Resolver looks up the hostnames of instances.
	Resolver *net.Resolver
	Metrics  prometheus.Registerer
}

// Connections returns the most that a Mirror opens to Consul.
func (s Settings) Connections() int { return cmp.Or(s.Watches, DefaultWatches) + otherConnections }

// withDefaults returns a copy of s, which may be nil, with the defaults filled in.
func (s *Settings) withDefaults() *Settings {
	var full Settings
	if s != nil {
		full = *s
	}
	full.Wait = cmp.Or(full.Wait, DefaultWait)
	full.Watches = cmp.Or(full.Watches, DefaultWatches)
	full.Resolver = cmp.Or(full.Resolver, net.DefaultResolver)
	return &full
}
