package resolve

import (
	"encoding/json"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

func (b *builder) accessLog(config *api.AccessLogsConfig) *mesh.AccessLog {
	if config == nil || !config.Enabled {
		return nil
	}
	const subject = "AccessLogs"
	log := &mesh.AccessLog{Unmatched: !config.DisableListenerLogs}
	switch b.oneOf(subject, string(config.Type), "stdout", "stderr", "file") {
	case "stderr":
		log.Stderr = true
	case "file":
		if log.Path = config.Path; log.Path == "" {
			b.report(mesh.BadValue, subject, "the type is file but there is no path, so logs go to standard output", "set Path")
		}
	}
	switch {
	case config.JSONFormat != "":
		if err := json.Unmarshal([]byte(config.JSONFormat), &log.JSON); err != nil {
			log.JSON = nil
			b.report(mesh.BadValue, subject, "JSONFormat is not a JSON object, so the default format is used: "+err.Error(), "correct it")
		}
	case config.TextFormat != "":
		log.Text = strings.TrimRight(config.TextFormat, "\r\n") + "\n"
	}
	return log
}
