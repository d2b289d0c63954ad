package translate

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httpwasmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/wasm/v3"
	networkwasmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/wasm/v3"
	wasmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/wasm/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// wasm lets calls pass a plugin that has crashed or did not load, unless it may restrict them.
func (t translator) wasm(e mesh.Extension) proto.Message {
	w := e.Wasm
	plugin := &wasmv3.PluginConfig{
		Name:          w.Name,
		RootId:        w.RootID,
		Configuration: wasmConfiguration(w.Configuration),
		Vm:            &wasmv3.PluginConfig_VmConfig{VmConfig: wasmVM(w)},
	}
	switch {
	case e.Restricts:
	case t.profile == mesh.ClassicEnvoy:
		plugin.FailOpen = true //nolint:staticcheck // classic Envoy has no other field
	default:
		plugin.FailurePolicy = wasmv3.FailurePolicy_FAIL_OPEN
	}
	if len(w.Capabilities) > 0 {
		allowed := map[string]*wasmv3.SanitizationConfig{}
		for _, name := range w.Capabilities {
			allowed[name] = &wasmv3.SanitizationConfig{}
		}
		//nolint:staticcheck // its successor is newer than Envoy 1.34
		plugin.CapabilityRestrictionConfig = &wasmv3.CapabilityRestrictionConfig{AllowedCapabilities: allowed}
	}
	if w.HTTP {
		return &httpwasmv3.Wasm{Config: plugin}
	}
	return &networkwasmv3.Wasm{Config: plugin}
}

func wasmVM(w *mesh.Wasm) *wasmv3.VmConfig {
	vm := &wasmv3.VmConfig{
		VmId:          w.VMID,
		Runtime:       "envoy.wasm.runtime." + w.Runtime,
		Configuration: wasmConfiguration(w.VMConfiguration),
		Code:          &corev3.AsyncDataSource{Specifier: &corev3.AsyncDataSource_Local{Local: file(w.Filename)}},
	}
	if w.Filename == "" {
		vm.Code.Specifier = &corev3.AsyncDataSource_Remote{Remote: &corev3.RemoteDataSource{
			HttpUri:     httpURI(w.Download),
			Sha256:      w.SHA256,
			RetryPolicy: retries(w.Download.Retries),
		}}
	}
	if len(w.Environment)+len(w.HostVariables) > 0 {
		vm.EnvironmentVariables = &wasmv3.EnvironmentVariables{HostEnvKeys: w.HostVariables, KeyValues: w.Environment}
	}
	return vm
}

func wasmConfiguration(text string) *anypb.Any {
	if text == "" {
		return nil
	}
	return pack(wrapperspb.String(text))
}
