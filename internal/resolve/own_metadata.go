package resolve

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// OwnEnvoy is what a user-run Envoy asks for.
type OwnEnvoy struct {
	// Identity is the mesh service that it acts as, if any.
	Identity mesh.ServiceID
	// Services holds its patterns when Explicit is set. Otherwise a wildcard gets everything.
	Services []string
	Explicit bool
	// ServerCluster is the cluster in its bootstrap that leads to xds. Only an Envoy without ADS must name it.
	ServerCluster string
	// Problems are the mistakes in its metadata.
	Problems mesh.Problems
}

// ParseOwnEnvoy reads the value of node.metadata.xds.
func ParseOwnEnvoy(metadata any) (own OwnEnvoy) {
	subject := mesh.AboutKey.Described("node.metadata.xds")
	values, isMap := metadata.(map[string]any)
	malformed := !isMap && metadata != nil && metadata != true
	if malformed {
		own.Problems.Report(mesh.InvalidMetadata, subject,
			"it is not a map, so no service is selected",
			"write xds: {services: [NAME.service.consul]}")
	}
	s := newSettings(&own.Problems)
	s.addLayer(subject, values)
	own.Identity = mesh.Local(s.text("identity"))
	own.Services, _ = s.list("services")
	own.ServerCluster = s.text("cluster")
	s.reportUnread()

	// A list that was mistyped must select nothing, not everything.
	mistyped := slices.ContainsFunc(s.keys(), func(key string) bool { return Nearest(key, s.asked) == "services" })
	own.Explicit = malformed || mistyped || lookUp(values, "services") != nil
	for i, pattern := range own.Services {
		own.Services[i] = CleanName(pattern)
	}
	slices.Sort(own.Services)
	own.Services = slices.Compact(own.Services)
	return own
}

// patterns returns Services, or what no list stands for.
func (own OwnEnvoy) patterns() []string {
	switch {
	case own.Explicit:
		return own.Services
	case own.Identity.IsZero():
		return []string{wildcard + serviceSuffix}
	}
	return []string{wildcard + serviceSuffix, wildcard + virtualSuffix}
}
