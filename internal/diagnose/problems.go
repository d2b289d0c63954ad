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
		if !slices.ContainsFunc(tests, func(test problemTest) bool { return !test(problem) }) {
			return problem, true
		}
	}
	return mesh.Problem{}, false
}

func hasCode(codes ...mesh.Code) problemTest {
	return func(p mesh.Problem) bool { return slices.Contains(codes, p.Code) }
}

func hasReason(reasons ...mesh.Reason) problemTest {
	return func(p mesh.Problem) bool { return slices.Contains(reasons, p.Reason) }
}

func isAbout(kinds ...mesh.SubjectKind) problemTest {
	return func(p mesh.Problem) bool { return slices.Contains(kinds, p.Subject.Kind) }
}

// concerns takes a service's name in any letter case. An upstream to a prepared query goes by the query's name.
func concerns(service string) problemTest {
	return func(p mesh.Problem) bool {
		if p.Subject.Kind == mesh.AboutQuery {
			return strings.EqualFold(p.Subject.Name, service)
		}
		return strings.EqualFold(p.Subject.Service.Name, service)
	}
}

// concernsCluster takes the name that Consul gives to the cluster of a service, or of one of its subsets.
func concernsCluster(cluster string) problemTest {
	name := shortName(cluster)
	_, withoutSubset, hasSubset := strings.Cut(name, ".")
	return func(p mesh.Problem) bool { return concerns(name)(p) || hasSubset && concerns(withoutSubset)(p) }
}

func isAboutIntention(intention resolve.Intention) problemTest {
	return func(p mesh.Problem) bool {
		return p.Subject.Kind == mesh.AboutIntention &&
			p.Subject.Name == intention.Source &&
			p.Subject.Service == mesh.Local(intention.Destination)
	}
}
