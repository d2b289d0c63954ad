package translate

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/types/known/anypb"
)

// Validate checks a resource against Envoy's protobuf rules. Unlike the generated code, it also opens each Any.
func Validate(message proto.Message) error {
	if err := validateOne(message); err != nil {
		return err
	}
	return protorange.Range(message.ProtoReflect(), func(v protopath.Values) error {
		step := v.Index(-1)
		if step.Step.Kind() == protopath.AnyExpandStep {
			return validateOne(step.Value.Message().Interface())
		}
		if m, ok := step.Value.Interface().(interface{ Interface() proto.Message }); ok {
			if packed, ok := m.Interface().(*anypb.Any); ok && packed.GetTypeUrl() == "" {
				_, err := packed.UnmarshalNew()
				return err
			}
		}
		return nil
	})
}

func validateOne(message proto.Message) error {
	if m, ok := message.(interface{ Validate() error }); ok {
		return m.Validate()
	}
	return nil
}
