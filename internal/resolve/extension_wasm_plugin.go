package resolve

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/xds/xds/internal/mesh"
)

func (r extensionReader) readWasm(arguments *settings) (*mesh.Wasm, error) {
	protocol := arguments.choice("Protocol", "http", "tcp")
	plugin := arguments.section("PluginConfig")
	vm := plugin.section("VmConfig")
	code := vm.section("Code")
	local := code.section("Local")
	environment := vm.section("EnvironmentVariables")
	restriction := plugin.section("CapabilityRestrictionConfiguration")
	for _, s := range []*settings{plugin, vm, code, local, environment, restriction} {
		defer s.reportUnread()
	}
	hostVariables, _ := environment.list("HostEnvKeys")
	wasm := &mesh.Wasm{
		HTTP:            protocol == "http",
		Name:            plugin.text("Name"),
		RootID:          plugin.text("RootID"),
		Configuration:   plugin.verbatim("Configuration"),
		Capabilities:    restriction.section("AllowedCapabilities").keys(),
		VMID:            vm.text("VmID"),
		Runtime:         cmp.Or(strings.ToLower(vm.text("Runtime")), "v8"),
		VMConfiguration: vm.verbatim("Configuration"),
		Environment:     environment.texts("KeyValues"),
		HostVariables:   hostVariables,
		Filename:        local.text("Filename"),
	}
	switch remote := code.block("Remote"); {
	case protocol == "":
		return nil, errors.New("it has no Protocol")
	case (wasm.Filename == "") == (remote == nil):
		return nil, errors.New("its Code is not exactly one of Local with a Filename, and Remote")
	case remote != nil:
		return wasm, r.readRemoteCode(remote, wasm)
	}
	return wasm, nil
}

func (r extensionReader) readRemoteCode(s *settings, wasm *mesh.Wasm) error {
	defer s.reportUnread()
	from := s.section("HttpURI")
	defer from.reportUnread()
	cluster, err := r.addServiceCluster(from.section("Service"), mesh.HTTP)
	wasm.SHA256 = strings.ToLower(s.text("SHA256"))
	wasm.Download = mesh.Download{
		URI:     from.text("URI"),
		Cluster: cluster,
		Timeout: cmp.Or(orZero(from.duration("Timeout", time.Millisecond)), defaultCalloutTimeout),
		Retries: readRetries(s.block("RetryPolicy")),
	}
	if wasm.SHA256 == "" || wasm.Download.URI == "" {
		return errors.New("its Remote code lacks a URI or a SHA256")
	}
	return err
}
