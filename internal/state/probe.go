package state

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strconv"

	"github.com/hashicorp/consul/api"
)

// Probe is an HTTP or gRPC health check.
type Probe struct {
	ID, Name, ServiceID string
	GRPC                bool
	// ExposedPort is where the agent sends the check once Expose.Checks has taken it over.
	ExposedPort int
	// Dialled is the URL, or for gRPC the host:port, that the check last called. Consul shows it only in the
	// check's output, so it is empty until the check has run.
	Dialled string
	// Defined is the URL or host:port as registered. Consul keeps it only for checks that no agent runs.
	Defined string
	// Mute is set when the agent has shown no Dialled for so long that it probably discards check output.
	Mute bool
	// doubtful marks a Dialled taken from an error, which names the target of a redirect rather than the check's URL.
	doubtful bool
}

// These match only at the start of an output: the app's own answer follows, and must not be able to name a path.
var (
	httpOutput = regexp.MustCompile(`^(?:HTTP [A-Z]+ (https?://\S+): \d{3} |[A-Z][a-z]+ "(https?://[^"\s]+)": )`)
	grpcOutput = regexp.MustCompile(`^(?:gRPC check (\S*:\d+)\S*: |rpc error: .*? dial tcp (\S*:\d+): )`)
)

func newProbe(check *api.HealthCheck) (Probe, bool) {
	probe := Probe{
		ID: check.CheckID, Name: check.Name, ServiceID: check.ServiceID, ExposedPort: check.ExposedPort,
		GRPC:    check.Type == "grpc" || check.Definition.GRPC != "",
		Defined: cmp.Or(check.Definition.HTTP, check.Definition.GRPC),
	}
	if check.ServiceID == "" || !probe.GRPC && check.Type != "http" && probe.Defined == "" {
		return Probe{}, false
	}
	output := httpOutput
	if probe.GRPC {
		output = grpcOutput
	}
	if found := output.FindStringSubmatch(check.Output); found != nil {
		probe.Dialled, probe.doubtful = cmp.Or(found[1:]...), !probe.GRPC && found[1] == ""
	}
	if probe.doubtful && probe.ExposedPort != 0 && parseURL(probe.Dialled).Port() != strconv.Itoa(probe.ExposedPort) {
		probe.Dialled, probe.doubtful = "", false
	}
	return probe, true
}

func parseURL(text string) *url.URL {
	u, _ := url.Parse(text)
	return cmp.Or(u, &url.URL{})
}

func probes(checks []*api.HealthCheck) []Probe {
	var list []Probe
	for _, check := range checks {
		if probe, ok := newProbe(check); ok {
			list = append(list, probe)
		}
	}
	slices.SortFunc(list, func(a, b Probe) int { return cmp.Compare(a.ID, b.ID) })
	return list
}
