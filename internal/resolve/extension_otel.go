package resolve

import (
	"cmp"
	"math"
	"time"

	"github.com/xds/xds/internal/mesh"
)

// readOTelLog names the log after its side of the proxy by default.
func (r extensionReader) readOTelLog(arguments *settings, side string) (*mesh.OTelLog, error) {
	s := arguments.section("Config")
	defer s.reportUnread()
	collector, err := r.readGRPCService(s.section("GrpcService"), "local_access_log")
	filterState, _ := s.list("FilterStateObjectsToLog")
	return &mesh.OTelLog{
		Callout:            collector,
		Name:               cmp.Or(s.text("LogName"), side),
		Body:               s.verbatim("Body"),
		Attributes:         s.texts("Attributes"),
		ResourceAttributes: s.texts("ResourceAttributes"),
		FilterState:        filterState,
		FlushInterval:      orZero(s.duration("BufferFlushInterval", time.Millisecond)),
		BufferBytes:        s.number("BufferSizeBytes", math.MaxUint32),
		Retries:            readRetries(s.block("RetryPolicy")),
	}, err
}
