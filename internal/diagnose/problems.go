package diagnose

import (
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// problemTest recognises a Problem by its Reason, its Code or its Subject, and never by its wording.
type problemTest func(mesh.Problem) bool

// findProblem returns the first Problem that passes all the tests.
func findProblem(problems []mesh.Problem, tests ...problemTest) (mesh.Problem, bool) {
	for _, problem := range problems {
		fails := func(test problemTest) bool { return !test(problem) }
		if !slices.ContainsFunc(tests, fails) {
			return problem, true
		}
	}
	return mesh.Problem{}, false
}

func hasCode(codes ...mesh.Code) problemTest {
	return func(problem mesh.Problem) bool { return slices.Contains(codes, problem.Code) }
}

func hasReason(reasons ...mesh.Reason) problemTest {
	return func(problem mesh.Problem) bool { return slices.Contains(reasons, problem.Reason) }
}

func isAbout(kinds ...mesh.SubjectKind) problemTest {
	return func(problem mesh.Problem) bool { return slices.Contains(kinds, problem.Subject.Kind) }
}

// concerns matches a service's name in any letter case and any datacenter, but never another peer's service. An
// upstream to a prepared query goes by the query's name.
func concerns(service mesh.ServiceID) problemTest {
	return func(problem mesh.Problem) bool {
		if problem.Subject.Kind == mesh.AboutQuery {
			return service.Peer == "" && strings.EqualFold(problem.Subject.Name, service.Name)
		}
		return problem.Subject.Service.Peer == service.Peer && strings.EqualFold(problem.Subject.Service.Name, service.Name)
	}
}

// concernsCluster matches the service of a cluster with a name in Consul's form, which may start with a subset.
func concernsCluster(cluster string) problemTest {
	name := shortClusterName(cluster)
	_, withoutSubset, hasSubset := strings.Cut(name, ".")
	return func(problem mesh.Problem) bool {
		if concerns(mesh.Local(name))(problem) {
			return true
		}
		return hasSubset && concerns(mesh.Local(withoutSubset))(problem)
	}
}

// isAboutIntention takes the peer of the intention's source, or "".
func isAboutIntention(peer string, intention resolve.Intention) problemTest {
	source := intention.Source
	if peer != "" {
		source = peer + "/" + source
	}
	return func(problem mesh.Problem) bool {
		return problem.Subject.Kind == mesh.AboutIntention &&
			problem.Subject.Name == source &&
			problem.Subject.Service == mesh.Local(intention.Destination)
	}
}
