package selftest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/diagnose"
)

// with returns the defaults of the HTTP service, with one extension for its inbound requests.
func (r *run) with(name string, arguments map[string]any) *api.ServiceConfigEntry {
	arguments["ProxyType"] = string(api.ServiceKindConnectProxy)
	defaults := r.services.http.defaults()
	defaults.EnvoyExtensions = []api.EnvoyExtension{{Name: name, Required: true, Arguments: arguments}}
	return defaults
}

func (r *run) checkLua(ctx context.Context) diagnose.Step {
	script := fmt.Sprintf(`function envoy_on_request(handle)
  if handle:headers():get(":path") == "/lua" then handle:respond({[":status"] = "%d"}, "") end
end`, refusedStatus)
	defaults := r.with(api.BuiltinLuaExtension, map[string]any{"Listener": "inbound", "Script": script})
	return r.tryDefaults(ctx, defaults, "a script answers one path", r.refusing("/lua", refusedStatus))
}

// serveCallouts serves HTTP/1.1 and HTTP/2 on loopback until the run ends, and returns a service with that Target.
func (r *run) serveCallouts(handler http.HandlerFunc) (map[string]any, error) {
	listener, port, err := listen()
	if err != nil {
		return nil, err
	}
	r.services.apps = append(r.services.apps, listener)
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols), ReadHeaderTimeout: callTimeout}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }() // it ends with the listener
	return map[string]any{"Target": map[string]any{"URI": local(port).String()}}, nil
}

func (r *run) checkAuthz(ctx context.Context) diagnose.Step {
	service, err := r.serveCallouts(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/authz" {
			w.WriteHeader(refusedStatus)
		}
	})
	if err != nil {
		return cannotListen(err)
	}
	defaults := r.with(api.BuiltinExtAuthzExtension, map[string]any{"Config": map[string]any{"HttpService": service}})
	return r.tryDefaults(ctx, defaults, "an authorization service refuses one path", r.refusing("/authz", refusedStatus))
}

func (r *run) checkPropertyOverride(ctx context.Context) diagnose.Step {
	defaults := r.with(api.BuiltinPropertyOverrideExtension, map[string]any{"Patches": []any{map[string]any{
		"ResourceFilter": map[string]any{"ResourceType": "cluster", "TrafficDirection": "inbound"},
		"Op":             "add",
		"Path":           "/alt_stat_name",
		"Value":          "patched",
	}}})
	return r.tryDefaults(ctx, defaults, "a patched cluster takes the requests", func(ctx context.Context) error {
		if err := r.callHTTP(ctx); err != nil {
			return err
		}
		count, err := r.services.http.stat(ctx, `^cluster\.patched\.upstream_rq_total$`)
		if err == nil && count == 0 {
			return errors.New("the app's cluster does not count under its new name")
		}
		return err
	})
}

// refusingPlugin is this module, which answers every request with refusedStatus:
//
//	(import "env" "proxy_send_local_response" (func $respond (param i32 i32 i32 i32 i32 i32 i32 i32) (result i32)))
//	(memory (export "memory") 1)
//	(func (export "proxy_abi_version_0_2_0"))
//	(func (export "malloc") (param i32) (result i32) i32.const 0)
//	(func (export "proxy_on_request_headers") (param i32 i32 i32) (result i32)
//	  (drop (call $respond 418 0 0 0 0 0 0 -1)) i32.const 1)
const refusingPlugin = "\x00asm\x01\x00\x00\x00" +
	"\x01\x1c\x04" + // types
	"\x60\x08\x7f\x7f\x7f\x7f\x7f\x7f\x7f\x7f\x01\x7f" +
	"\x60\x00\x00" +
	"\x60\x01\x7f\x01\x7f" +
	"\x60\x03\x7f\x7f\x7f\x01\x7f" +
	"\x02\x21\x01\x03env\x19proxy_send_local_response\x00\x00" + // imports
	"\x03\x04\x03\x01\x02\x03" + // functions
	"\x05\x03\x01\x00\x01" + // memory
	"\x07\x48\x04" + // exports
	"\x06memory\x02\x00" +
	"\x17proxy_abi_version_0_2_0\x00\x01" +
	"\x06malloc\x00\x02" +
	"\x18proxy_on_request_headers\x00\x03" +
	"\x0a\x22\x03" + // code
	"\x02\x00\x0b" +
	"\x04\x00\x41\x00\x0b" +
	"\x18\x00\x41\xa2\x03\x41\x00\x41\x00\x41\x00\x41\x00\x41\x00\x41\x00\x41\x7f\x10\x00\x1a\x41\x01\x0b"

// firstPluginFix is for an Envoy whose workers, if they start before V8 does, lack its memory protection key.
const firstPluginFix = "Envoy 1.36 can crash when it gets its first Wasm plugin while it runs: " +
	"before you use Wasm, upgrade Envoy or load any plugin in its bootstrap_extensions"

func (r *run) checkWasm(ctx context.Context) diagnose.Step {
	r.triesWasm.Store(true)
	defer r.triesWasm.Store(false)
	path := filepath.Join(r.dir, "plugin.wasm")
	if err := os.WriteFile(path, []byte(refusingPlugin), 0o600); err != nil {
		return unknown(tempFix, "cannot write a plugin: %v", err)
	}
	defaults := r.with(api.BuiltinWasmExtension, map[string]any{
		"Protocol":     "http",
		"ListenerType": "inbound",
		"PluginConfig": map[string]any{
			"VmConfig": map[string]any{"Code": map[string]any{"Local": map[string]any{"Filename": path}}},
		},
	})
	return r.tryDefaults(ctx, defaults, "a plugin answers the requests", func(ctx context.Context) error {
		_, err := expectStatus(ctx, r.services.http.upstreamPort, "/", refusedStatus)
		return err
	})
}

func (r *run) checkOTelLogs(ctx context.Context) diagnose.Step {
	var logged atomic.Bool
	collector, err := r.serveCallouts(func(w http.ResponseWriter, request *http.Request) {
		// A protobuf holds its text as it is.
		body, _ := io.ReadAll(io.LimitReader(request.Body, 1<<20))
		if bytes.Contains(body, []byte("answered 200")) {
			logged.Store(true)
		}
		w.Header().Set("Grpc-Status", "0")
	})
	if err != nil {
		return cannotListen(err)
	}
	defaults := r.with(api.BuiltinOTELAccessLoggingExtension, map[string]any{"Config": map[string]any{
		"GrpcService":         collector,
		"Body":                "answered %RESPONSE_CODE%",
		"BufferFlushInterval": "100ms",
	}})
	return r.tryDefaults(ctx, defaults, "a collector gets the log of a request", func(ctx context.Context) error {
		if err := r.callHTTP(ctx); err != nil || logged.Load() {
			return err
		}
		return errors.New("the collector has no log of a request")
	})
}
