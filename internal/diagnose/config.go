package diagnose

import (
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
func (in *Inspector) Config(id, node string) (Config, error) {
	proxies, err := in.find(id, node)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(proxies, func(p Proxy) bool { return p.State == ads.Serving })
	if i < 0 {
		return nil, &QuestionError{fmt.Sprintf("this server sends nothing to %q, which is %s; see xds status %s", proxies[0].ID, proxies[0].State, word(proxies[0].ID))}
	}
	config := Config{}
	for _, r := range proxies[i].stream.Holdings().Resources {
		message, err := r.Body.UnmarshalNew()
		if err != nil {
			return nil, err
		}
		redact(message.ProtoReflect(), false)
		encoded, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
		if err != nil {
			return nil, err
		}
		config[r.Type.String()+"s"] = append(config[r.Type.String()+"s"], encoded)
	}
	return config, nil
}

// redact hides the text in every field that Envoy's API marks as sensitive, which covers users' overrides too.
func redact(m protoreflect.Message, secret bool) {
	if packed, ok := m.Interface().(*anypb.Any); ok {
		inner, err := packed.UnmarshalNew()
		if packed.Value = nil; err == nil {
			redact(inner.ProtoReflect(), secret)
			packed.Value, _ = proto.Marshal(inner) // on an error it stays empty
		}
		return
	}
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		secret := secret || proto.GetExtension(field.Options(), udpa.E_Sensitive).(bool)
		switch {
		case field.IsList():
			for i := range value.List().Len() {
				value.List().Set(i, redacted(value.List().Get(i), secret))
			}
		case field.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, item protoreflect.Value) bool {
				value.Map().Set(key, redacted(item, secret))
				return true
			})
		default:
			m.Set(field, redacted(value, secret))
		}
		return true
	})
}

func redacted(value protoreflect.Value, secret bool) protoreflect.Value {
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		redact(v, secret)
	case string:
		if secret {
			return protoreflect.ValueOfString(mesh.Secret(v).String())
		}
	case []byte:
		if secret {
			return protoreflect.ValueOfBytes([]byte(mesh.Secret(v).String()))
		}
	}
	return value
}
