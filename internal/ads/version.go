package ads

import (
	"fmt"
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// These are minor versions of Envoy.
const (
	// OldestEnvoy is the first that takes our configuration.
	OldestEnvoy = 24
	// FirstCurrentEnvoy is the first that has all of mesh.CurrentEnvoy. The last to come was CEL's re.extract.
	FirstCurrentEnvoy = 34
)

// version is Envoy's major, minor and patch number. It is zero for any other client.
type version [3]uint32

func (v version) String() string {
	if v == (version{}) {
		return ""
	}
	return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2])
}

func (v version) isBefore(minor uint32) bool {
	return v != version{} && slices.Compare(v[:], []uint32{1, minor}) < 0
}

func (v version) tooOld() bool { return v.isBefore(OldestEnvoy) }

func (v version) profile() mesh.Profile {
	if v.isBefore(FirstCurrentEnvoy) {
		return mesh.ClassicEnvoy
	}
	return mesh.CurrentEnvoy
}
