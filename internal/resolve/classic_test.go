package resolve

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
)

// Envoy 1.24 would ignore a field that it does not know, and still send an ACK.
func TestEveryGoldenCaseFitsTheOldestEnvoy(t *testing.T) {
	for _, finding := range checkAgainstOldProtos(t, mesh.ClassicEnvoy) {
		t.Error(finding)
	}
	current := strings.Join(checkAgainstOldProtos(t, mesh.CurrentEnvoy), "\n")
	for _, newer := range []string{"unknown field", "is not implemented"} {
		if !strings.Contains(current, newer) {
			t.Errorf("the check does not say %q of the current shape", newer)
		}
	}
}

func checkAgainstOldProtos(t *testing.T, profile mesh.Profile) []string {
	t.Helper()
	resources := map[string][]byte{}
	for _, path := range goldenFiles(t) {
		w := readGolden(t, path).world
		if w.profile == mesh.Proxyless {
			continue
		}
		w.profile = profile
		w.WantsAliases = true
		for _, r := range envoyResources(t, w, w.resolve()) {
			encoded, err := proto.Marshal(r.Body)
			if err != nil {
				t.Fatal(err)
			}
			resources[filepath.Base(path)+" "+r.Type.String()+" "+r.Name] = encoded
		}
	}
	input, _ := json.Marshal(resources) // bytes always encode
	var stderr bytes.Buffer
	check := exec.CommandContext(t.Context(), "go", "-C", "../../tools/oldprotos", "run", ".")
	check.Stdin, check.Stderr = bytes.NewReader(input), &stderr
	output, err := check.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return slices.Sorted(strings.Lines(string(output)))
}
