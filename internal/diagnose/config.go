package diagnose

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	udpa "github.com/cncf/xds/go/udpa/annotations"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
)

// Config holds a proxy's resources by type, in Envoy's JSON.
type Config map[string][]json.RawMessage

// Config returns what a proxy has been sent, without its secrets.
func (in *Inspector) Config(ctx context.Context, question ProxyQuestion) (Config, error) {
	rest := in.othersFor(ctx, question)
	proxies, err := findProxy(in.glance(rest).proxies, question.ID, question.Node)
	if err != nil {
		return nil, err
	}
	serving := slices.IndexFunc(proxies, func(proxy Proxy) bool { return proxy.State == ads.Serving })
	if serving < 0 {
		proxy := proxies[0]
		if silent := rest.silent(); proxy.State == Absent && len(silent) > 0 {
			return nil, fmt.Errorf("%s may be on a replica that did not answer: %s", proxy, summarize(silent))
		}
		return nil, questionErrorf("this server sends nothing to %q, which is %s; see %s",
			proxy.Name, proxy.State, proxy.statusCommand())
	}
	if proxies[serving].server != nil {
		return askItsReplica[Config](ctx, proxies[serving], "/v1/config")
	}
	config := Config{}
	for _, sent := range proxies[serving].stream.Holdings().Resources {
		encoded, err := redactedJSON(sent.Body)
		if err != nil {
			return nil, err
		}
		key := sent.Type.String() + "s"
		config[key] = append(config[key], encoded)
	}
	return config, nil
}

func redactedJSON(body *anypb.Any) (json.RawMessage, error) {
	message, err := body.UnmarshalNew()
	if err != nil {
		return nil, err
	}
	redact(message.ProtoReflect(), false)
	return protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
}

// redact hides the text in every field that Envoy's API marks as sensitive, which covers users' overrides too.
// InSensitive is set for a message within such a field.
func redact(message protoreflect.Message, inSensitive bool) {
	if packed, ok := message.Interface().(*anypb.Any); ok {
		redactAny(packed, inSensitive)
		return
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		sensitive := inSensitive || proto.GetExtension(field.Options(), udpa.E_Sensitive).(bool)
		switch {
		case field.IsList():
			list := value.List()
			for i := range list.Len() {
				list.Set(i, redactValue(list.Get(i), sensitive))
			}
		case field.IsMap():
			entries := value.Map()
			entries.Range(func(key protoreflect.MapKey, entry protoreflect.Value) bool {
				entries.Set(key, redactValue(entry, sensitive))
				return true
			})
		default:
			message.Set(field, redactValue(value, sensitive))
		}
		return true
	})
}

// redactAny empties a message that it cannot read, since that may hold a secret.
func redactAny(packed *anypb.Any, inSensitive bool) {
	message, err := packed.UnmarshalNew()
	if err != nil {
		packed.Value = nil
		return
	}
	redact(message.ProtoReflect(), inSensitive)
	packed.Value, _ = proto.Marshal(message) // on an error it is empty
}

func redactValue(value protoreflect.Value, sensitive bool) protoreflect.Value {
	switch content := value.Interface().(type) {
	case protoreflect.Message:
		redact(content, sensitive)
	case string:
		if sensitive {
			return protoreflect.ValueOfString(mesh.Secret(content).String())
		}
	case []byte:
		if sensitive {
			return protoreflect.ValueOfBytes([]byte(mesh.Secret(content).String()))
		}
	}
	return value
}
