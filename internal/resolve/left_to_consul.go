package resolve

import "github.com/xds/xds/internal/mesh"

// What only a newer Consul has could not be compared with Consul's own xDS. So a proxy that uses it stays with Consul
// where it can, until the operator says otherwise.

// leftToConsul returns the Problem that gets a client relayed for such a feature, if it is to be.
func (c *client) leftToConsul(subject mesh.Subject, feature string) mesh.Problems {
	if !c.leavesNewer {
		return nil
	}
	return mesh.Problems{relayedFor(mesh.LeftToConsul, subject, feature)}
}

func relayedFor(reason mesh.Reason, subject mesh.Subject, feature string) mesh.Problem {
	problem := mesh.NewProblem(reason, subject,
		"with --fallback, Consul serves "+feature+" unless --serve-newer is set",
		"run xds selftest, and then pass --serve-newer, or set xds_serve_newer = true for this proxy")
	problem.NeedsConsul = true
	return problem
}
