package translate

import (
	"fmt"
	"strings"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	streamv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/mesh"
)

func (t translator) accessLog(log *mesh.AccessLog) []*accesslogv3.AccessLog {
	if log == nil {
		return nil
	}
	return []*accesslogv3.AccessLog{logTo("access_log", logSink(*log, t.logFormat(log)))}
}

func logSink(log mesh.AccessLog, format *corev3.SubstitutionFormatString) proto.Message {
	switch {
	case log.Path != "":
		return &filev3.FileAccessLog{
			Path:            log.Path,
			AccessLogFormat: &filev3.FileAccessLog_LogFormat{LogFormat: format},
		}
	case log.Stderr:
		return &streamv3.StderrAccessLog{AccessLogFormat: &streamv3.StderrAccessLog_LogFormat{LogFormat: format}}
	}
	return &streamv3.StdoutAccessLog{AccessLogFormat: &streamv3.StdoutAccessLog_LogFormat{LogFormat: format}}
}

func logTo(name string, sink proto.Message) *accesslogv3.AccessLog {
	return &accesslogv3.AccessLog{Name: name, ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: pack(sink)}}
}

// unmatchedLog logs the connections that no filter chain took, which the chains' own logs never see.
func (t translator) unmatchedLog(log *mesh.AccessLog) []*accesslogv3.AccessLog {
	if log == nil || !log.Unmatched {
		return nil
	}
	const noRouteFlag = "NR"
	logs := t.accessLog(log)
	logs[0].Filter = &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_ResponseFlagFilter{
		ResponseFlagFilter: &accesslogv3.ResponseFlagFilter{Flags: []string{noRouteFlag}},
	}}
	return logs
}

func (t translator) logFormat(log *mesh.AccessLog) *corev3.SubstitutionFormatString {
	if log.Text != "" {
		return &corev3.SubstitutionFormatString{
			Format: &corev3.SubstitutionFormatString_TextFormatSource{
				TextFormatSource: inlineText(t.logText(log.Text)),
			},
		}
	}
	fields := log.JSON
	if len(fields) == 0 {
		fields = defaultLogFields()
	}
	return &corev3.SubstitutionFormatString{
		Format: &corev3.SubstitutionFormatString_JsonFormat{JsonFormat: t.logValue(fields).GetStructValue()},
	}
}

func (t translator) logValue(value any) *structpb.Value {
	switch v := value.(type) {
	case map[string]any:
		fields := map[string]*structpb.Value{}
		for _, key := range sortedKeys(v) {
			fields[key] = t.logValue(v[key])
		}
		return structpb.NewStructValue(&structpb.Struct{Fields: fields})
	case []any:
		list := &structpb.ListValue{}
		for _, item := range v {
			list.Values = append(list.Values, t.logValue(item))
		}
		return structpb.NewListValue(list)
	case float64:
		return structpb.NewNumberValue(v)
	}
	return structpb.NewStringValue(t.logText(fmt.Sprint(value)))
}

func (t translator) logText(format string) string {
	return t.reviewFormat(mesh.AboutKey.Described("AccessLogs"), format)
}

// defaultLogFields has the keys that Consul documents for its default format, so that log pipelines keep working.
func defaultLogFields() map[string]any {
	fields := map[string]any{"upstream_service_time": "%RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)%"}
	for key, header := range map[string]string{
		"method":          ":METHOD",
		"path":            "X-ENVOY-ORIGINAL-PATH?:PATH",
		"authority":       ":AUTHORITY",
		"user_agent":      "USER-AGENT",
		"request_id":      "X-REQUEST-ID",
		"x_forwarded_for": "X-FORWARDED-FOR",
	} {
		fields[key] = "%REQ(" + header + ")%"
	}
	for _, key := range strings.Fields(`start_time route_name protocol duration bytes_received bytes_sent
		response_code response_flags response_code_details connection_termination_details requested_server_name
		upstream_host upstream_cluster upstream_local_address upstream_transport_failure_reason
		downstream_local_address downstream_remote_address`) {
		fields[key] = "%" + strings.ToUpper(key) + "%"
	}
	return fields
}
