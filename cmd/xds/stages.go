package main

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

// stages are the parts of the server, in the order in which data flows.
type stages struct {
	mirror    *catalog.Mirror
	cache     *snapshot.Cache
	authority *identity.Authority
	ads       *ads.Server
	inspector *diagnose.Inspector
	metrics   *prometheus.Registry
}

// wireStages makes the stages, and starts none of them.
func (s *server) wireStages() (err error) {
	f, log, config, settings := s.flags, s.log, s.consul.config, s.consul.settings
	s.metrics = prometheus.NewRegistry()
	s.metrics.MustRegister(collectors.NewGoCollector())
	s.metrics.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	settings.Metrics = s.metrics
	settings.HealthGrace = f.healthGrace

	store := state.NewStore()
	options := catalog.Options{Logger: log, Settings: &settings}
	s.mirror, err = catalog.NewMirror(config, (*catalog.Store)(store), options)
	if err != nil {
		return err
	}
	s.cache = snapshot.New((*catalog.Store)(store), snapshot.Options{Logger: log, Metrics: s.metrics})
	s.authority, err = identity.New(config, store, identity.Options{
		RecheckEvery:   f.recheck,
		SigningAddress: f.signingAddress,
		Logger:         log,
		Metrics:        s.metrics,
	})
	if err != nil {
		return err
	}
	s.ads = ads.NewServer(store, s.cache, s.authority, ads.Options{
		StaleAfter:       f.staleAfter,
		RootWait:         f.rootWait,
		Limits:           f.limits,
		Fallback:         s.fallback,
		AgentCredentials: s.consul.tls.credentials(),
		Logger:           log,
		Metrics:          s.metrics,
	})
	s.inspector = &diagnose.Inspector{Store: store, Cache: s.cache, Server: s.ads, Fleet: s.replicas}
	return nil
}

// warnOfMissingRights logs, after the first sync, what our own token cannot read.
func (s stages) warnOfMissingRights(ctx context.Context, log *slog.Logger) {
	select {
	case <-ctx.Done():
		return
	case <-s.inspector.Store.Synced():
	}
	// If Consul does not answer, the mirror says so.
	missing, _ := s.authority.MissingPolicy(ctx)
	if missing != "" {
		log.Warn("the token for Consul cannot read everything, so some services will seem to have no instances",
			"missing_policy", missing)
	} else if s.mirror.HiddenByACLs(ctx) {
		log.Warn("ACLs hide some services or nodes from the token for Consul, so their instances will be missing",
			"fix", "take the denials out of its policy")
	}
}
