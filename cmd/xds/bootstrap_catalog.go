package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// completeFromCatalog takes the node's cluster from a proxy's registration, and warns of bootstrap settings that are
// not applied. It never fails: a proxy must be able to start while Consul is away.
func (f *bootstrapFlags) completeFromCatalog(ctx context.Context, b *mesh.Bootstrap, warnings io.Writer) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	proxy, configs, err := f.findProxy(ctx, *b)
	if err != nil {
		fmt.Fprintf(warnings, "xds: warning: the registration was not checked for bootstrap settings: %v\n", err)
		return
	}
	b.Cluster = cmp.Or(proxy.ServiceProxy.DestinationServiceName, proxy.ServiceName)
	for _, key := range resolve.BootstrapKeysIn(configs...) {
		fmt.Fprintf(warnings, "xds: warning: %q is not applied; "+
			"add it to this bootstrap by hand, or use consul connect envoy -bootstrap\n", key)
	}
}

// findProxy returns a proxy's registration, and two config maps: its own and the one in proxy-defaults.
func (f *bootstrapFlags) findProxy(
	ctx context.Context, b mesh.Bootstrap,
) (*api.CatalogService, []map[string]any, error) {
	config, err := f.consul.config()
	if err != nil {
		return nil, nil, err
	}
	config.Token = cmp.Or(config.Token, string(b.Token))
	client, err := api.NewClient(config)
	if err != nil {
		return nil, nil, err
	}
	proxy, err := findRegistration(ctx, client, b.NodeID, b.ConsulNode)
	if err != nil {
		return nil, nil, err
	}
	defaults, _, err := client.ConfigEntries().List(api.ProxyDefaults, new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return nil, nil, err
	}
	configs := []map[string]any{proxy.ServiceProxy.Config}
	for _, entry := range defaults {
		configs = append(configs, entry.(*api.ProxyConfigEntry).Config)
	}
	return proxy, configs, nil
}

// findRegistration returns a proxy by its service ID. An empty node matches any.
func findRegistration(ctx context.Context, client *api.Client, id, node string) (*api.CatalogService, error) {
	options := (&api.QueryOptions{Filter: "ServiceID == " + strconv.Quote(id)}).WithContext(ctx)
	names, _, err := client.Catalog().Services(options)
	if err != nil {
		return nil, err
	}
	for name := range names {
		instances, _, err := client.Catalog().Service(name, "", options)
		if err != nil {
			return nil, err
		}
		for _, instance := range instances {
			onNode := node == "" || strings.EqualFold(node, instance.Node)
			if instance.ServiceProxy != nil && onNode {
				return instance, nil
			}
		}
	}
	return nil, fmt.Errorf("the catalog shows no service with the ID %q", id)
}
