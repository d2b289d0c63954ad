package resolve

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-version"

	"github.com/xds/xds/internal/mesh"
)

// forTheseVersions leaves out the extensions whose constraints exclude this Consul or this Envoy. That is reported
// unless another takes its place.
func forTheseVersions(p *registered, all []api.EnvoyExtension, problems *mesh.Problems) (kept []api.EnvoyExtension) {
	mismatch := func(e api.EnvoyExtension) string {
		switch consul := p.consul.cluster.Version; {
		case excludes(e.ConsulVersion, consul):
			return fmt.Sprintf("Consul %s is not %q", consul, e.ConsulVersion)
		case excludes(e.EnvoyVersion, p.envoyVersion):
			return fmt.Sprintf("Envoy %s is not %q", p.envoyVersion, e.EnvoyVersion)
		}
		return ""
	}
	kept = slices.DeleteFunc(slices.Clone(all), func(e api.EnvoyExtension) bool { return mismatch(e) != "" })
	for _, e := range all {
		if !hasStandIn(e, kept) {
			problems.Report(mesh.ExtensionIgnored, aboutExtension(e),
				mismatch(e)+", so it is skipped, as in Consul",
				"widen the constraint, or add such an extension for this version")
		}
	}
	return kept
}

// excludes is false for a version that is not known, and for a constraint that cannot be read.
func excludes(constraint, running string) bool {
	wanted, constraintErr := version.NewConstraint(constraint)
	found, versionErr := version.NewVersion(running)
	return constraintErr == nil && versionErr == nil && !wanted.Check(found)
}

func checkConstraints(e api.EnvoyExtension) error {
	for _, constraint := range []string{e.ConsulVersion, e.EnvoyVersion} {
		if _, err := version.NewConstraint(constraint); err != nil && strings.TrimSpace(constraint) != "" {
			return fmt.Errorf(`%q is not a constraint such as ">= 1.26, < 1.30"`, constraint)
		}
	}
	return nil
}
