package resource

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
)

// Validate checks a message against Envoy's protobuf rules. Unlike the generated code, it also opens each Any.
func Validate(message proto.Message) error {
	if err := validateOne(message); err != nil {
		return err
	}
	return protorange.Range(message.ProtoReflect(), func(path protopath.Values) error {
		last := path.Index(-1)
		inner, isMessage := last.Value.Interface().(protoreflect.Message)
		if !isMessage {
			return nil
		}
		if last.Step.Kind() == protopath.AnyExpandStep {
			return validateOne(inner.Interface())
		}
		// An Any with no type is what a message that could not be marshalled leaves behind.
		if packed, ok := inner.Interface().(*anypb.Any); ok && packed.GetTypeUrl() == "" {
			_, err := packed.UnmarshalNew()
			return err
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
