package resource

import (
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
)

// Validate checks a message against Envoy's protobuf rules. Unlike the generated code, it also opens each Any.
func Validate(message proto.Message) error {
	if err := validateOne(message); err != nil {
		return err
	}
	return validatePacked(message.ProtoReflect())
}

// validatePacked validates what each Any in a message holds. Package protorange would marshal each again, and take
// far longer.
func validatePacked(message protoreflect.Message) (err error) {
	if packed, ok := message.Interface().(*anypb.Any); ok {
		return validateAny(packed)
	}
	visit := func(value protoreflect.Value) bool {
		err = validatePacked(value.Message())
		return err == nil
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap() && field.MapValue().Message() != nil:
			value.Map().Range(func(_ protoreflect.MapKey, item protoreflect.Value) bool { return visit(item) })
		case field.IsMap() || field.Message() == nil:
		case field.IsList():
			for i := 0; i < value.List().Len() && err == nil; i++ {
				visit(value.List().Get(i))
			}
		default:
			visit(value)
		}
		return err == nil
	})
	return err
}

// validateAny leaves what it cannot open to Envoy, unless it has no type. That is what a message that could not be
// marshalled leaves behind.
func validateAny(packed *anypb.Any) error {
	key := packedKey{typeURL: xxhash.Sum64String(packed.GetTypeUrl()), value: xxhash.Sum64(packed.GetValue())}
	slot := &recentlyValid[key.value%uint64(len(recentlyValid))]
	if known := slot.Load(); known != nil && *known == key {
		return nil
	}
	inner, err := packed.UnmarshalNew()
	switch {
	case packed.GetTypeUrl() == "":
		return err
	case err != nil:
		return nil
	}
	if err := Validate(inner); err != nil {
		return err
	}
	slot.Store(&key)
	return nil
}

// packedKey has the hashes of an Any's fields.
type packedKey struct{ typeURL, value uint64 }

// recentlyValid spares the work for the filters and TLS settings that are equal in thousands of listeners.
var recentlyValid [1024]atomic.Pointer[packedKey]

func validateOne(message proto.Message) error {
	if m, ok := message.(interface{ Validate() error }); ok {
		return m.Validate()
	}
	return nil
}
