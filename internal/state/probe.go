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
	ID        string
	Name      string
	ServiceID string
	GRPC      bool
	// ExposedPort is where the agent sends the check once Expose.Checks has taken it over.
	ExposedPort int
	// LastTarget is the URL, or for gRPC the host:port, that the check last called. Consul shows it only in the
	// check's output, so it is empty until the check has run.
	LastTarget string
	// DefinedTarget is the URL or host:port as registered. Consul keeps it only for checks that no agent runs.
	DefinedTarget string
	// NoOutput is set when the agent has shown no LastTarget for so long that it probably discards check output.
	NoOutput bool
	// AgentXDS is where the agent that showed the check serves its own xDS, as in mesh.Proxy.
	AgentXDS string
	// fromError marks a LastTarget that was taken from an error message, which may name the target of a redirect
	// rather than the check's own URL.
	fromError bool
}

// These match only at the start of an output: the app's own answer follows, and must not be able to name a path.
var (
	httpOutput = regexp.MustCompile(`^(?:HTTP [A-Z]+ (https?://\S+): \d{3} |[A-Z][a-z]+ "(https?://[^"\s]+)": )`)
	grpcOutput = regexp.MustCompile(`^(?:gRPC check (\S*:\d+)\S*: |rpc error: .*? dial tcp (\S*:\d+): )`)
)

// ProbesOf returns the HTTP and gRPC checks of services, by ID.
func ProbesOf(checks []*api.HealthCheck) []Probe {
	var probes []Probe
	for _, check := range checks {
		if probe, ok := newProbe(check); ok {
			probes = append(probes, probe)
		}
	}
	slices.SortFunc(probes, func(a, b Probe) int { return cmp.Compare(a.ID, b.ID) })
	return probes
}

// newProbe returns false for a node's check, and for one that is neither HTTP nor gRPC.
func newProbe(check *api.HealthCheck) (Probe, bool) {
	probe := Probe{
		ID:            check.CheckID,
		Name:          check.Name,
		ServiceID:     check.ServiceID,
		GRPC:          check.Type == "grpc" || check.Definition.GRPC != "",
		ExposedPort:   check.ExposedPort,
		DefinedTarget: cmp.Or(check.Definition.HTTP, check.Definition.GRPC),
	}
	isHTTPOrGRPC := probe.GRPC || check.Type == "http" || probe.DefinedTarget != ""
	if check.ServiceID == "" || !isHTTPOrGRPC {
		return Probe{}, false
	}
	pattern := httpOutput
	if probe.GRPC {
		pattern = grpcOutput
	}
	match := pattern.FindStringSubmatch(check.Output)
	if match == nil {
		return probe, true
	}
	inAnswer, inError := match[1], match[2]
	fromError := !probe.GRPC && inAnswer == ""
	if fromError && probe.ExposedPort != 0 && parseURL(inError).Port() != strconv.Itoa(probe.ExposedPort) {
		// An exposed check calls its exposed port, so this URL is the target of a redirect.
		return probe, true
	}
	probe.LastTarget = cmp.Or(inAnswer, inError)
	probe.fromError = fromError
	return probe, true
}

// KeepKnownURLs copies LastTarget from the previous probes where the new output has no URL, as after the agent's
// restart, or may name the target of a redirect. It changes probes in place.
func KeepKnownURLs(probes, previous []Probe) []Probe {
	for i, probe := range probes {
		j := slices.IndexFunc(previous, func(p Probe) bool { return p.ID == probe.ID && p.LastTarget != "" })
		if j < 0 {
			continue
		}
		known := previous[j].LastTarget
		redirected := probe.fromError && parseURL(probe.LastTarget).Path != parseURL(known).Path
		if probe.LastTarget == "" || redirected {
			probes[i].LastTarget = known
		}
	}
	return probes
}

// parseURL returns an empty URL for text that is none.
func parseURL(text string) *url.URL {
	u, _ := url.Parse(text)
	return cmp.Or(u, &url.URL{})
}
