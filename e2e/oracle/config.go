// Package oracle compares xds with Consul's own xDS server. It makes meshes, and compares what the two servers give to
// one proxy: resources, stats, and what apps and callers see. Whatever differs must be among the Differences.
//
// It imports nothing of the server, so that it cannot share the server's mistakes.
package oracle

import (
	"encoding/json"
	"reflect"
	"strings"

	// These are the types inside the resources.
	_ "github.com/envoyproxy/go-control-plane/envoy/config/trace/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_http1_bridge/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_stats/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/on_demand/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/http_inspector/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/original_dst/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/connection_limit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/sni_cluster/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/ssl/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/xds/xds/internal/load"
)

// Config is what a server has given to one proxy: by kind and then by name, each resource as JSON.
type Config struct{ tree object }

// ConfigOf copies what a simulated proxy holds.
func ConfigOf(state load.State) (Config, error) {
	kinds := map[string]load.Type{
		"clusters":  load.Cluster,
		"endpoints": load.Endpoint,
		"secrets":   load.Secret,
		"listeners": load.Listener,
		"routes":    load.Route,
	}
	tree := object{}
	for kind, t := range kinds {
		byName := object{}
		for name, resource := range state.Resources[t] {
			encoded, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(resource.Message)
			var fields object
			if err == nil {
				err = json.Unmarshal(encoded, &fields)
			}
			if err != nil {
				return Config{}, err
			}
			byName[name] = fields
		}
		tree[kind] = byName
	}
	return Config{tree}, nil
}

// Compare returns a line for each field that differs, unless one of the Differences accounts for that. It tells seen of
// those. It uses up the Configs.
func Compare(service string, consul, ours Config, seen *Seen) []string {
	both := configs{consul: consul, ours: ours, service: service}
	both.each(useOneSpelling)
	for _, d := range Differences() {
		before := []object{clone(consul.tree), clone(ours.tree)}
		for _, undo := range d.undo {
			undo(both)
		}
		if !reflect.DeepEqual(before, []object{consul.tree, ours.tree}) {
			seen.add(d, inResources)
		}
	}
	return mismatches("", consul.tree, ours.tree)
}

// configs are the two that are being compared.
type configs struct {
	consul, ours Config
	// service is the one that the proxy stands for.
	service string
}

func (c configs) each(change func(Config)) {
	change(c.consul)
	change(c.ours)
}

func (c Config) all(kind string) object { return at(c.tree, kind) }

func (c Config) chains() (chains []object) {
	for _, listener := range items(c.all("listeners")) {
		chains = append(chains, items(listener["filter_chains"])...)
	}
	return chains
}

// typed returns the objects of a protobuf type, by the end of its name.
func (c Config) typed(name string) (found []object) {
	walk(c.tree, func(o object) {
		if isA(o, name) {
			found = append(found, o)
		}
	})
	return found
}

func isA(o object, typeName string) bool { return strings.HasSuffix(text(o["@type"]), "."+typeName) }

func (c Config) managers() []object { return c.typed("HttpConnectionManager") }
