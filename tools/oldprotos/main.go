// Command oldprotos checks xDS resources against the protobufs that are just older than Envoy 1.24. It is a module of
// its own, since two versions of those cannot be linked into one program.
//
// It reads a JSON object of named, marshalled Any messages, and prints a line for each field or type that Envoy 1.24
// may lack, and for each rule that it would find broken.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
)

func main() {
	var resources map[string][]byte
	if err := json.NewDecoder(os.Stdin).Decode(&resources); err != nil {
		log.Fatal(err)
	}
	for name, encoded := range resources {
		packed := &anypb.Any{}
		if err := proto.Unmarshal(encoded, packed); err != nil {
			log.Fatal(err)
		}
		check(name, packed.ProtoReflect())
	}
}

func check(name string, message protoreflect.Message) {
	if packed, ok := message.Interface().(*anypb.Any); ok {
		inner, err := packed.UnmarshalNew()
		if err != nil {
			fmt.Printf("%s: unknown type %s\n", name, packed.GetTypeUrl())
			return
		}
		if m, ok := inner.(interface{ Validate() error }); ok && m.Validate() != nil {
			fmt.Printf("%s: %v\n", name, m.Validate())
		}
		message = inner.ProtoReflect()
	}
	if len(message.GetUnknown()) > 0 {
		fmt.Printf("%s: unknown field in %s\n", name, message.Descriptor().FullName())
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if notImplemented[field.FullName()] {
			fmt.Printf("%s: %s is not implemented\n", name, field.FullName())
		}
		switch {
		case field.IsList():
			for i := range value.List().Len() {
				checkValue(name, field, value.List().Get(i))
			}
		case field.IsMap():
			value.Map().Range(func(_ protoreflect.MapKey, entry protoreflect.Value) bool {
				checkValue(name, field.MapValue(), entry)
				return true
			})
		default:
			checkValue(name, field, value)
		}
		return true
	})
}

func checkValue(name string, field protoreflect.FieldDescriptor, value protoreflect.Value) {
	if field.Message() != nil {
		check(name, value.Message())
	}
	if field.Enum() != nil && field.Enum().Values().ByNumber(value.Enum()) == nil {
		fmt.Printf("%s: unknown value of %s\n", name, field.FullName())
	}
}

// notImplemented holds the fields that these protobufs have, but mark as having no effect yet.
var notImplemented = map[protoreflect.FullName]bool{
	"envoy.config.core.v3.HeaderValueOption.append_action": true,
	"envoy.config.listener.v3.Filter.config_discovery":     true,
}
