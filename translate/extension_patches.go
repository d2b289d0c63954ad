package translate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// patchable is a type of resource that property-override can change.
type patchable struct {
	// sample is a valid message to try a patch on.
	sample proto.Message
	// protected holds the fields that carry mTLS and the intentions, or by which their updates find the resource.
	protected []protoreflect.Name
}

var patchables = map[mesh.PatchedResource]patchable{
	mesh.PatchedCluster: {&clusterv3.Cluster{Name: "a"}, []protoreflect.Name{
		"name", "type", "cluster_type", "eds_cluster_config", "load_assignment",
		"transport_socket", "transport_socket_matches", "transport_socket_matcher",
	}},
	mesh.PatchedEndpoints: {&endpointv3.ClusterLoadAssignment{ClusterName: "a"}, []protoreflect.Name{
		"cluster_name", "endpoints",
	}},
	mesh.PatchedRoutes: {&routev3.RouteConfiguration{}, []protoreflect.Name{
		"name", "virtual_hosts", "vhds", "typed_per_filter_config",
	}},
	mesh.PatchedListener: {&listenerv3.Listener{Address: hostAddress("::1", 0)}, []protoreflect.Name{
		"name", "filter_chains", "default_filter_chain", "filter_chain_matcher", "fcds_config", "listener_filters",
		"api_listener", "internal_listener",
	}},
}

// patched returns a resource of a type with those of some overrides that can be applied in full.
func patched[M proto.Message](
	message M, kind mesh.PatchedResource, overrides []mesh.PropertyOverride, problems *mesh.Problems,
) M {
	for _, override := range overrides {
		changed := proto.CloneOf(message)
		err := checkPatches(override.Patches)
		if err == nil {
			err = applyPatches(changed, override.Patches, func(p mesh.Patch) bool { return p.Applies && p.Resource == kind })
		}
		if err != nil {
			problems.Report(mesh.InvalidExtension, override.Origin, "it is not applied: "+asCause(err), "correct it")
			continue
		}
		message = changed
	}
	return message
}

// checkPatches gives one answer whatever resource it is asked for, so that an extension changes all or none.
func checkPatches(patches []mesh.Patch) error {
	for _, kind := range slices.Sorted(maps.Keys(patchables)) {
		sample := proto.Clone(patchables[kind].sample)
		if err := applyPatches(sample, patches, func(p mesh.Patch) bool { return p.Resource == kind }); err != nil {
			return err
		}
	}
	return nil
}

func applyPatches(message proto.Message, patches []mesh.Patch, selected func(mesh.Patch) bool) error {
	for _, patch := range patches {
		if !selected(patch) {
			continue
		}
		if err := applyPatch(message, patch); err != nil {
			return err
		}
	}
	return resource.Validate(message)
}

func applyPatch(message proto.Message, patch mesh.Patch) error {
	path := strings.Split(strings.Trim(patch.Path, "/"), "/")
	top := fieldNamed(message.ProtoReflect(), path[0])
	if top != nil && slices.Contains(patchables[patch.Resource].protected, top.Name()) {
		return fmt.Errorf("%s could take away mTLS or the intentions", patch.Path)
	}
	if err := setField(message.ProtoReflect(), path, patch.Value); err != nil {
		return fmt.Errorf("%s: %w", patch.Path, err)
	}
	return nil
}

// fieldNamed takes Envoy's name in any letter case, or its JSON name.
func fieldNamed(message protoreflect.Message, name string) protoreflect.FieldDescriptor {
	fields := message.Descriptor().Fields()
	return cmp.Or(fields.ByName(protoreflect.Name(strings.ToLower(name))), fields.ByJSONName(name))
}

// setField replaces the field at a path, or with nil clears it. As in Consul it reaches into no list, map or Any, so no
// patch can add a filter.
func setField(message protoreflect.Message, path []string, value any) error {
	field := fieldNamed(message, path[0])
	if field == nil {
		return fmt.Errorf("a %s has no field %q", message.Descriptor().Name(), path[0])
	}
	inner := field.Message()
	isOpaque := inner != nil && (field.IsMap() || field.IsList() || inner.FullName() == "google.protobuf.Any")
	// HCL gives a block as a list of one.
	if list, isList := value.([]any); isList && len(list) == 1 && !field.IsList() {
		value = list[0]
	}
	members, isBlock := value.(map[string]any)
	switch {
	case len(path) == 1 && value == nil:
		message.Clear(field)
	case isOpaque || inner == nil && (len(path) > 1 || isBlock):
		return fmt.Errorf("a patch cannot reach into %q", path[0])
	case len(path) > 1 && value == nil && !message.Has(field):
		// There is nothing to clear, but the path must still exist.
		return setField(message.NewField(field).Message(), path[1:], nil)
	case len(path) > 1:
		return setField(message.Mutable(field).Message(), path[1:], value)
	case isBlock:
		message.Set(field, message.NewField(field))
		for _, name := range sortedKeys(members) {
			if err := setField(message.Mutable(field).Message(), []string{name}, members[name]); err != nil {
				return err
			}
		}
	default:
		return setScalar(message, field, value)
	}
	return nil
}

// setScalar takes what JSON takes for the field, which covers wrappers, enums and lists.
func setScalar(message protoreflect.Message, field protoreflect.FieldDescriptor, value any) error {
	text, _ := value.(string)
	isFlag := field.Kind() == protoreflect.BoolKind ||
		field.Message() != nil && field.Message().FullName() == "google.protobuf.BoolValue"
	if flag, err := strconv.ParseBool(strings.ToLower(text)); err == nil && isFlag {
		value = flag
	}
	encoded, _ := json.Marshal(value) // it came from JSON
	parsed, from := message.New(), field
	whole := fmt.Appendf(nil, `{%q: %s}`, field.JSONName(), encoded)
	if wrapper := wrapperFor(field); wrapper != nil {
		parsed, whole = wrapper, encoded
		from = wrapper.Descriptor().Fields().Get(0)
	}
	if err := protojson.Unmarshal(whole, parsed.Interface()); err != nil {
		return fmt.Errorf("%s is not a value for %q", encoded, field.Name())
	}
	message.Clear(field)
	if parsed.Has(from) {
		message.Set(field, parsed.Get(from))
	}
	return nil
}

// wrapperFor returns a message to read the JSON of a field of a Duration or a wrapper into, or nil for any other field.
// Their own JSON does not name their fields.
func wrapperFor(field protoreflect.FieldDescriptor) protoreflect.Message {
	switch parent := field.ContainingMessage(); {
	case field.FullName() == "google.protobuf.Duration.seconds":
		return new(wrapperspb.Int64Value).ProtoReflect()
	case field.FullName() == "google.protobuf.Duration.nanos":
		return new(wrapperspb.Int32Value).ProtoReflect()
	case parent.ParentFile().Path() == "google/protobuf/wrappers.proto":
		return dynamicpb.NewMessage(parent)
	}
	return nil
}
