package resolve

import (
	"encoding/json"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// readAccessLogs returns nil unless xds_access_logs is set. To write the block is to ask for logs.
func readAccessLogs(s *settings) *api.AccessLogsConfig {
	if s == nil {
		return nil
	}
	defer s.reportUnread()
	s.accept("json_format")
	config := &api.AccessLogsConfig{
		Enabled:             s.flag("enabled") || !s.has("enabled"),
		DisableListenerLogs: s.flag("disable_listener_logs"),
		Type:                api.LogSinkType(s.text("type")),
		Path:                s.text("path"),
		JSONFormat:          s.json("json_format"),
		TextFormat:          s.text("text_format"),
	}
	if config.Type == "" && config.Path != "" {
		config.Type = api.FileLogSinkType
	}
	return config
}

// accessLog returns nil when logs are off.
func accessLog(config *api.AccessLogsConfig, problems *mesh.Problems) *mesh.AccessLog {
	if config == nil || !config.Enabled {
		return nil
	}
	subject := mesh.AboutKey.Described("AccessLogs")
	log := &mesh.AccessLog{Unmatched: !config.DisableListenerLogs}
	switch oneOf(string(config.Type), []string{"stdout", "stderr", "file"}, subject, problems) {
	case "stderr":
		log.Stderr = true
	case "file":
		log.Path = config.Path
		if log.Path == "" {
			problems.Report(mesh.NoLogPath, subject,
				"the type is file but there is no path, so logs go to standard output",
				"set Path")
		}
	}
	switch {
	case config.JSONFormat != "":
		if err := json.Unmarshal([]byte(config.JSONFormat), &log.JSON); err != nil {
			log.JSON = nil
			problems.Report(mesh.InvalidLogFormat, subject,
				"JSONFormat is not a JSON object, so the default format is used: "+err.Error(),
				"correct it")
		}
	case config.TextFormat != "":
		log.Text = strings.TrimRight(config.TextFormat, "\r\n") + "\n"
	}
	return log
}
