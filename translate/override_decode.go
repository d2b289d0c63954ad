package translate

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	envoyv2 "github.com/envoyproxy/go-control-plane/envoy/api/v2"
	httpv2 "github.com/envoyproxy/go-control-plane/envoy/config/filter/network/http_connection_manager/v2"
	"github.com/golang/protobuf/jsonpb" //nolint:staticcheck // its successor refuses what Consul takes
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// decodeOverride reads JSON as Consul does. That takes durations such as "250ms" and repeated keys, and a type of
// Envoy's v2 API for its successor.
func decodeOverride(override mesh.Override, message proto.Message) error {
	if override.Refusal != "" {
		return errors.New(override.Refusal)
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(override.JSON), &fields); err != nil {
		return err
	}
	// Consul asks for the type, and the key already implies it.
	var stated string
	_ = json.Unmarshal(fields["@type"], &stated) // it may be left out
	written, err := emptyMessage(stated, message)
	if err != nil {
		return err
	}
	delete(fields, "@type")
	text, _ := json.Marshal(fields) // it was just decoded
	if err := jsonpb.UnmarshalString(string(text), protoadapt.MessageV1Of(written)); err != nil {
		return err
	}
	// The two APIs agree on the wire. What the caller has already set counts where the override is silent.
	encoded, err := proto.Marshal(written)
	if err == nil {
		err = proto.UnmarshalOptions{Merge: true}.Unmarshal(encoded, message)
	}
	if err == nil && override.Restricts {
		err = checkNothingIsLost(message)
	}
	if err != nil {
		return err
	}
	return resource.Validate(message)
}

// emptyMessage returns a message of the type that an override states, if that is the wanted one or its v2 form.
func emptyMessage(typeURL string, wanted proto.Message) (proto.Message, error) {
	stated := typeURL[strings.LastIndex(typeURL, "/")+1:]
	if stated == "" || stated == string(proto.MessageName(wanted)) {
		return wanted.ProtoReflect().New().Interface(), nil
	}
	for _, old := range []proto.Message{&envoyv2.Cluster{}, &envoyv2.Listener{}, &httpv2.HttpConnectionManager_Tracing{}} {
		if name := proto.MessageName(old); stated == string(name) && name.Name() == proto.MessageName(wanted).Name() {
			return old, nil
		}
	}
	return nil, fmt.Errorf("its @type is %q, not %s", typeURL, proto.MessageName(wanted))
}

// checkNothingIsLost fails for a field that only the v2 API has, such as tls_context. Envoy ignores those.
func checkNothingIsLost(message proto.Message) error {
	return eachMessage(message, func(inner proto.Message) error {
		if len(inner.ProtoReflect().GetUnknown()) > 0 {
			return fmt.Errorf("a %s in it has a field that only Envoy's v2 API has", proto.MessageName(inner).Name())
		}
		return nil
	})
}
