package selftest

import (
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
)

const rejectionFix = "if the message names a setting of proxy-defaults or the mesh entry, correct it; " +
	"otherwise xds cannot configure this Envoy, so use another version and report the message"

var (
	rejectionLine = regexp.MustCompile(`config for \S+ rejected: (.*)`)
	closedLine    = regexp.MustCompile(`gRPC config stream (?:to \S+ )?closed[^:]*: (\d+), (.*)`)
)

// envoyLog reads Envoy's log as it is written. Only the log has the words of a refusal or a rejection.
type envoyLog struct {
	service string
	// token is kept out of all that is quoted: Envoy repeats a bootstrap that it cannot use.
	token string
	abort func(error)

	partial string
	last    []string
}

func (l *envoyLog) Write(data []byte) (int, error) {
	lines := strings.Split(l.partial+string(data), "\n")
	l.partial = lines[len(lines)-1]
	for _, line := range lines[:len(lines)-1] {
		l.read(line)
	}
	return len(data), nil
}

func (l *envoyLog) read(line string) {
	if l.token != "" {
		line = strings.ReplaceAll(line, l.token, "[token]")
	}
	line = strings.TrimSpace(line)
	if line == "" {
		return
	}
	const kept = 3
	l.last = append(l.last[max(len(l.last)+1-kept, 0):], line)

	if match := rejectionLine.FindStringSubmatch(line); match != nil {
		step := broken(rejectionFix, "the Envoy of %s rejected an update: %.500s", l.service, match[1])
		step.Name = stepRejections
		l.abort(failure(step))
	}
	if match := closedLine.FindStringSubmatch(line); match != nil {
		code, _ := strconv.Atoi(match[1]) // it is all digits
		if fix := refusalFix(codes.Code(code)); fix != "" {
			l.abort(failure(broken(fix, "the server refuses the Envoy of %s: %.500s", l.service, match[2])))
		}
	}
}

// tail returns the last lines. Call it only after Envoy has ended.
func (l *envoyLog) tail() string {
	l.read(l.partial)
	return strings.Join(l.last, " ")
}

// refusalFix returns "" for the end of a stream that a reconnect can cure.
func refusalFix(code codes.Code) string {
	switch code {
	case codes.PermissionDenied, codes.Unauthenticated:
		return "check that the server watches this Consul, and " + tokenFix
	case codes.InvalidArgument, codes.FailedPrecondition, codes.Unimplemented, codes.NotFound, codes.Aborted:
		return "check that --server is the address of xds, and that it supports this Envoy; its log says more"
	default:
		return ""
	}
}
