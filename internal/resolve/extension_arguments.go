package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// extensionReader reads the arguments of one extension.
type extensionReader struct {
	p        *registered
	clusters clusterBuilder
}

// add reads an extension, and takes all of it or nothing.
func (x *extensions) add(r extensionReader, e api.EnvoyExtension) (why mesh.Problem, applies bool) {
	var found mesh.Problems
	s := newSettings(&found)
	s.addLayer(aboutExtension(e), e.Arguments)
	s.choice("ProxyType", proxyKinds...)
	var override propertyOverride
	var filter mesh.Extension
	var isInbound bool
	var err error
	if e.Name == api.BuiltinPropertyOverrideExtension {
		override, err = readPropertyOverride(s, e)
	} else {
		filter, isInbound, err = r.readFilter(s, e)
	}
	s.reportUnread()
	// As in Consul, a key that nothing reads does no harm. A value that cannot be read does.
	if i := slices.IndexFunc(found, func(p mesh.Problem) bool { return p.Code == mesh.BadValue }); i >= 0 {
		err = fmt.Errorf("%s: %s", found[i].Subject, strings.TrimSuffix(found[i].Cause, ", so it is ignored"))
	}
	if err = cmp.Or(checkConstraints(e), err); err != nil {
		return invalidExtension(e, err), false
	}
	r.clusters.out.Problems.Add(found...)
	isOwn := !isAmong(e, r.p.consul.proxyDefaults.EnvoyExtensions)
	switch {
	case e.Name == api.BuiltinPropertyOverrideExtension:
		override.isOwn = isOwn
		x.overrides = append(x.overrides, override)
	case !isInbound:
		x.outbound = append(x.outbound, filter)
		if isOwn {
			x.ownOutbound = append(x.ownOutbound, filter)
		}
	default:
		return x.addInbound(r, e, filter)
	}
	return why, true
}

// addInbound takes a filter for a sidecar's public listener, if that can have it.
func (x *extensions) addInbound(
	r extensionReader, e api.EnvoyExtension, filter mesh.Extension,
) (why mesh.Problem, applies bool) {
	protocol := cmp.Or(r.p.config.protocol, mesh.TCP)
	switch {
	case !r.p.config.publicListenerOverride.IsZero():
		return notInOverride(filter, r.p.config.publicListenerOverride), false
	case needsHTTP(filter) && !protocol.IsHTTP():
		return invalidExtension(e, errors.New("an HttpService cannot judge the connections of a tcp service")), false
	case !filter.Fits(protocol) && !isAmong(e, r.p.consul.proxyDefaults.EnvoyExtensions):
		r.clusters.out.Problems.Report(mesh.ExtensionIgnored, filter.Origin,
			fmt.Sprintf("it is not for the protocol %s, so it is skipped, as in Consul", protocol),
			"change the service's protocol, or remove the extension")
	}
	x.inbound = append(x.inbound, filter)
	return why, true
}

func invalidExtension(e api.EnvoyExtension, err error) mesh.Problem {
	return mesh.NewProblem(mesh.InvalidExtension, aboutExtension(e), "it is not applied: "+err.Error(), "correct it")
}

func notInOverride(filter mesh.Extension, override mesh.Override) mesh.Problem {
	return needsConsul(mesh.MissingFeature, filter.Origin,
		fmt.Sprintf("it is not applied to the listener that %s replaces", override.Origin),
		"put the filter into the override")
}

// readFilter reads an extension that adds to filter chains. An API gateway has one side only.
func (r extensionReader) readFilter(s *settings, e api.EnvoyExtension) (_ mesh.Extension, isInbound bool, err error) {
	side := cmp.Or(s.choice("ListenerType", "inbound", "outbound"), s.choice("Listener", "inbound", "outbound"), "inbound")
	filter := mesh.Extension{Origin: aboutExtension(e), Restricts: mayRestrict(e)}
	switch e.Name {
	case api.BuiltinLuaExtension:
		filter.Lua, err = readLua(s)
	case api.BuiltinWasmExtension:
		filter.Wasm, err = r.readWasm(s)
	case api.BuiltinExtAuthzExtension:
		filter.Authz, err = r.readAuthz(s)
	case api.BuiltinOTELAccessLoggingExtension:
		filter.Log, err = r.readOTelLog(s, side)
	}
	insert, insertErr := readInsertionPoint(s.section("InsertOptions"))
	filter.Insert = insert
	return filter, side == "inbound" && r.p.Service.Kind == api.ServiceKindConnectProxy, cmp.Or(err, insertErr)
}

func readLua(s *settings) (string, error) {
	script := s.verbatim("Script")
	if script == "" {
		return "", errors.New("it has no Script")
	}
	return script, nil
}

func readInsertionPoint(s *settings) (mesh.InsertionPoint, error) {
	defer s.reportUnread()
	name, location := s.text("FilterName"), s.text("Location")
	switch folded := foldKey(location); folded {
	case "":
		return mesh.InsertionPoint{FilterName: name}, nil
	case "first", "afterfirst":
		return mesh.InsertionPoint{First: true}, nil
	case "last", "beforelast":
		return mesh.InsertionPoint{}, nil
	case "beforefirstmatch", "beforelastmatch", "afterfirstmatch", "afterlastmatch":
		return mesh.InsertionPoint{
			FilterName: name,
			After:      strings.HasPrefix(folded, "after"),
			LastMatch:  strings.HasSuffix(folded, "lastmatch"),
		}, nil
	}
	return mesh.InsertionPoint{}, fmt.Errorf("the Location %q is none such as First or AfterFirstMatch", location)
}
