package translate

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// eachMessage visits a message and all that it holds, until visit fails. It opens each Any, and packs it again.
func eachMessage(outer proto.Message, visit func(proto.Message) error) error {
	return protorange.Range(outer.ProtoReflect(), func(path protopath.Values) error {
		if inner, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			return visit(inner.Interface())
		}
		return nil
	})
}
