package selftest

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/diagnose"
)

// writeTimeout bounds a write to Consul. Without a leader, Consul gives up after 7 s.
const writeTimeout = 10 * time.Second

const tokenFix = "set CONSUL_HTTP_TOKEN or --consul-token-file to a token with the policy: " +
	`service_prefix "` + commonPrefix + `" { policy = "write" intentions = "write" } ` +
	`node_prefix "` + commonPrefix + `" { policy = "write" } ` +
	`service "consul" { policy = "read" } node_prefix "" { policy = "read" }`

// register writes the intentions first, so that the services are never open to the rest of the mesh.
func (r *run) register(ctx context.Context) diagnose.Step {
	if err := r.startApps(); err != nil {
		return cannotListen(err)
	}
	all := r.services.all()
	r.progress("registering %d services as %s-*", len(all), r.report.Prefix)
	for _, s := range all {
		if err := r.writeEntry(ctx, s.defaults()); err != nil {
			return consulFailure("write service-defaults", err)
		}
	}
	if err := r.intend(ctx, api.IntentionActionAllow, all...); err != nil {
		return consulFailure("write intentions", err)
	}
	for _, s := range all {
		// The sidecar is first, or a terminating gateway for * would take the app. The app is there since Consul
		// frees a virtual IP only with the last instance of the service itself.
		for _, instance := range []*api.AgentService{r.services.sidecar(s), s.app()} {
			if err := r.writeInstance(ctx, instance); err != nil {
				return consulFailure("register a service", err)
			}
		}
	}
	return ok("%d services with sidecars, on the node %s", len(all), r.report.Prefix)
}

func cannotListen(err error) diagnose.Step {
	return unknown("check the limit on open files, and that loopback is up", "cannot listen: %v", err)
}

// intend allows or denies the client's calls to some services.
func (r *run) intend(ctx context.Context, action api.IntentionAction, callees ...*service) error {
	for _, callee := range callees {
		if err := r.writeEntry(ctx, r.services.intentions(callee, action)); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) writeEntry(ctx context.Context, entry api.ConfigEntry) error {
	kind, name := entry.GetKind(), entry.GetName()
	made := artifact{
		name:    kind + " " + name,
		command: fmt.Sprintf("consul config delete -kind %s -name %s", kind, name),
		removeFromConsul: func(options *api.WriteOptions) error {
			_, err := r.Consul.ConfigEntries().Delete(kind, name, options)
			return err
		},
	}
	return r.write(ctx, made, func(options *api.WriteOptions) error {
		_, _, err := r.Consul.ConfigEntries().Set(entry, options)
		return err
	})
}

// writeInstance uses the catalog and a node of the run's own. An agent may be on another machine, and would merge
// proxy-defaults into the registration and keep it on disk.
func (r *run) writeInstance(ctx context.Context, instance *api.AgentService) error {
	node := r.report.Prefix
	made := artifact{
		name: "node " + node,
		command: fmt.Sprintf(`curl -X PUT -H "X-Consul-Token: $CONSUL_HTTP_TOKEN" -d '{"Node": %q}' `+
			`"$CONSUL_HTTP_ADDR/v1/catalog/deregister"`, node),
		removeFromConsul: func(options *api.WriteOptions) error {
			_, err := r.Consul.Catalog().Deregister(&api.CatalogDeregistration{Node: node}, options)
			return err
		},
	}
	return r.write(ctx, made, func(options *api.WriteOptions) error {
		registration := &api.CatalogRegistration{Node: node, Address: loopback, Service: instance}
		_, err := r.Consul.Catalog().Register(registration, options)
		return err
	})
}

// write starts no request after the end of ctx, but cancels none: one that was given up could land after the clean-up.
func (r *run) write(ctx context.Context, made artifact, send func(*api.WriteOptions) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	err := send(new(api.WriteOptions).WithContext(ctx))
	// After any other error, the write may have landed.
	if acl.StatusOf(err).Code != http.StatusForbidden {
		r.onCleanup(made)
	}
	return err
}

// consulFailure explains an error from Consul. The action is what was asked of it.
func consulFailure(action string, err error) diagnose.Step {
	switch {
	case acl.IsUnknownToken(err):
		return unknown(tokenFix, "Consul does not know the token")
	case acl.IsDenied(err):
		return unknown(tokenFix, "the token may not %s: %.300s", action, acl.StatusOf(err).Body)
	case acl.StatusOf(err).Code != 0:
		return broken("run xds doctor, and see Consul's log", "Consul refuses to %s: %.300v", action, err)
	}
	return broken("start Consul, or correct CONSUL_HTTP_ADDR or --consul-addr; xds doctor says more",
		"Consul does not answer when asked to %s: %.300v", action, err)
}
