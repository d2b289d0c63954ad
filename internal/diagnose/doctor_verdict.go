package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// Flags are command-line flags by name. The value of a switch is empty.
type Flags map[string]string

// TypedFlags are those that a Doctor was started with, so that the command that it advises fits the same setup.
type TypedFlags struct {
	// Server holds those that xds serve has too, Admin those that lead to an admin port, and Doctor the rest.
	Server, Admin, Doctor Flags
}

// commandLine returns a command to paste. Of two flags with one name, the later counts.
func commandLine(start string, groups ...Flags) string {
	all := Flags{}
	for _, flags := range groups {
		maps.Copy(all, flags)
	}
	words := []string{start}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		words = append(words, "--"+name)
		if all[name] != "" {
			words = append(words, ShellQuote(all[name]))
		}
	}
	return strings.Join(words, " ")
}

func (f TypedFlags) again(more Flags) string {
	return commandLine("xds doctor", f.Server, f.Admin, f.Doctor, more)
}

// meshVerdict sums CheckMesh up, and returns the command to run next.
func (d *Doctor) meshVerdict(report Report) (verdict, next string) {
	broken := filter(report.Steps, func(step Step) bool { return step.Result == Broken && step.Name != stepProxies })
	needConsul := filter(report.Problems, func(f mesh.Finding) bool { return f.NeedsConsul })
	switch {
	case len(broken) == 1 && broken[0].Name == StepServer:
		return "The server at --admin is not ready. Its log says why.", commandLine("xds serve --check", d.Typed.Server)
	case len(broken) > 0:
		return "xds cannot work with these settings. Apply each fix above, and check again.", d.Typed.again(d.advised)
	case len(needConsul) > 0 && len(d.advised) > 0:
		return "xds cannot serve every proxy in full. With --fallback it leaves those to Consul.", d.Typed.again(d.advised)
	case len(report.Problems) > 0:
		const text = "xds can serve this mesh, except for %s. Apply the fixes above, and check again."
		return fmt.Sprintf(text, countProblems(len(report.Problems))), d.Typed.again(nil)
	case report.Result == Unknown:
		return "The doctor cannot tell whether xds can serve this mesh.", d.Typed.again(nil)
	}
	verdict = "xds can serve this mesh."
	if report.Steps.has(Warning) {
		verdict += " Read the warnings above first."
	}
	if slices.ContainsFunc(report.Steps, func(step Step) bool { return step.Name == StepServer }) {
		return verdict, commandLine("xds status", d.Typed.Admin)
	}
	return verdict, commandLine("xds serve --check", d.Typed.Server)
}

func countProblems(count int) string {
	if count == 1 {
		return "one Problem"
	}
	return fmt.Sprint(count, " Problems")
}

// processVerdict sums CheckProcess up, and returns the command to run next.
func (d *Doctor) processVerdict(result Result, proxyID string) (verdict, next string) {
	switch result {
	case Broken:
		return "This network namespace breaks calls. Apply each fix above, and check again.", d.Typed.again(nil)
	case Unknown:
		return "The doctor cannot tell whether this network namespace is in order.", d.Typed.again(nil)
	default:
		next = commandLine("xds status "+ShellQuote(proxyID), d.Typed.Admin)
		return "This network namespace is in order. If calls fail, look at the proxy.", next
	}
}
