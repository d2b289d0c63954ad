package translate

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	grpclogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/grpc/v3"
	otellogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/open_telemetry/v3"
	otlpv1 "go.opentelemetry.io/proto/otlp/common/v1"

	"github.com/xds/xds/internal/mesh"
)

func (t translator) otelLog(e mesh.Extension) *otellogv3.OpenTelemetryAccessLogConfig {
	log := e.Log
	format := func(text string) string { return t.reviewFormat(e.Origin, text) }
	config := &otellogv3.OpenTelemetryAccessLogConfig{
		//nolint:staticcheck // its successors are newer than Envoy 1.34
		CommonConfig: &grpclogv3.CommonGrpcAccessLogConfig{
			LogName:                 log.Name,
			GrpcService:             calloutService(log.Callout),
			TransportApiVersion:     corev3.ApiVersion_V3,
			BufferFlushInterval:     positiveDuration(log.FlushInterval),
			BufferSizeBytes:         optionalUint32(log.BufferBytes),
			FilterStateObjectsToLog: log.FilterState,
			GrpcStreamRetryPolicy:   retries(log.Retries),
		},
		Attributes:         otelAttributes(log.Attributes, format),
		ResourceAttributes: otelAttributes(log.ResourceAttributes, func(text string) string { return text }),
	}
	if log.Body != "" {
		config.Body = otelText(format(log.Body))
	}
	return config
}

func otelAttributes(values map[string]string, format func(string) string) *otlpv1.KeyValueList {
	if len(values) == 0 {
		return nil
	}
	list := &otlpv1.KeyValueList{}
	for _, key := range sortedKeys(values) {
		list.Values = append(list.Values, &otlpv1.KeyValue{Key: key, Value: otelText(format(values[key]))})
	}
	return list
}

func otelText(text string) *otlpv1.AnyValue {
	return &otlpv1.AnyValue{Value: &otlpv1.AnyValue_StringValue{StringValue: text}}
}
