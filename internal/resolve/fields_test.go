package resolve

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"
)

// inert reports the fields that cannot change what a proxy does.
func inert(owner reflect.Type, field string) bool {
	if _, isEntry := reflect.New(owner).Interface().(api.ConfigEntry); isEntry {
		// Only the default namespace and partition are mirrored.
		if slices.Contains([]string{"Kind", "Namespace", "Partition", "Meta", "CreateIndex", "ModifyIndex"}, field) {
			return true
		}
	}
	return slices.Contains(map[string][]string{
		// It is always "global".
		"ProxyConfigEntry": {"Name"},
		// Consul derives Precedence from the names, and Type has one value.
		"SourceIntention": {"Description", "Precedence", "Type", "LegacyID", "LegacyMeta", "LegacyCreateTime", "LegacyUpdateTime"},
		// The first guards writes to Consul, and the second concerns only its servers and mesh gateways.
		"MeshConfigEntry": {"AllowEnablingPermissiveMutualTLS"},
		"Condition":       {"LastTransitionTime"},
	}[owner.Name()], field)
}

// reportedWhole reports the types whose mere presence is a Problem, so that their fields need no proof.
func reportedWhole(t reflect.Type) bool {
	return slices.Contains([]string{"APIGatewayJWTProvider", "ExtProcFilter", "JWKSTLSCertProviderInstance", "ServicePort"}, t.Name())
}

// A field counts as honoured or reported only if clearing it in some golden input changes the result. So a field that
// a newer consul/api adds fails here until the code handles it and a golden file shows that.
func TestEveryConsulFieldIsHonouredOrReported(t *testing.T) {
	unproven := map[string]bool{}
	for _, root := range []any{
		api.ProxyConfigEntry{},
		api.ServiceConfigEntry{},
		api.MeshConfigEntry{},
		api.ServiceIntentionsConfigEntry{},
		api.ServiceRouterConfigEntry{},
		api.ServiceSplitterConfigEntry{},
		api.ServiceResolverConfigEntry{},
		api.IngressGatewayConfigEntry{},
		api.TerminatingGatewayConfigEntry{},
		api.AgentServiceConnectProxyConfig{},
		api.Upstream{},
		api.APIGatewayConfigEntry{},
		api.HTTPRouteConfigEntry{},
		api.TCPRouteConfigEntry{},
		api.FileSystemCertificateConfigEntry{},
		api.JWTProviderConfigEntry{},
	} {
		collectFields(reflect.TypeOf(root), unproven)
	}
	if !unproven["CookieConfig.TTL"] {
		t.Fatal("the walk does not reach nested types")
	}
	for _, path := range goldenFiles(t) {
		w := readGolden(t, path).world
		whole := w.show(w.resolve())
		for _, root := range []any{w.entries, w.Proxy} {
			clearEach(reflect.ValueOf(root), func(field string) {
				if unproven[field] && !reflect.DeepEqual(w.show(w.resolve()), whole) {
					delete(unproven, field)
				}
			})
		}
	}
	for _, field := range slices.Sorted(maps.Keys(unproven)) {
		t.Errorf("%s changes no golden result: honour or report it, and show that in testdata", field)
	}
}

func collectFields(t reflect.Type, fields map[string]bool) {
	switch {
	case t.Kind() == reflect.Pointer || isCollection(t.Kind()):
		collectFields(t.Elem(), fields)
	case t.Kind() == reflect.Struct && !reportedWhole(t):
		for field := range t.Fields() {
			if field.IsExported() && !inert(t, field.Name) {
				fields[t.Name()+"."+field.Name] = true
				collectFields(field.Type, fields)
			}
		}
	}
}

// clearEach calls try once for each field under v that is set, while that one field is zero.
func clearEach(v reflect.Value, try func(field string)) {
	switch v.Kind() { //nolint:exhaustive // the rest hold no fields
	case reflect.Pointer, reflect.Interface:
		clearEach(v.Elem(), try)
	case reflect.Slice:
		for _, item := range v.Seq2() {
			clearEach(item, try)
		}
	case reflect.Map:
		for _, key := range v.MapKeys() {
			// A map's values cannot be edited in place.
			item := reflect.New(v.Type().Elem()).Elem()
			item.Set(v.MapIndex(key))
			clearEach(item, func(field string) {
				v.SetMapIndex(key, item)
				try(field)
			})
			v.SetMapIndex(key, item)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if !value.CanSet() || value.IsZero() {
				continue
			}
			saved := reflect.ValueOf(value.Interface())
			value.SetZero()
			try(v.Type().Name() + "." + field.Name)
			value.Set(saved)
			clearEach(value, try)
		}
	}
}
