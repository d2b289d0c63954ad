package ads

import (
	"fmt"
	"slices"
)

// OldestEnvoy is the minor version of the first Envoy that takes our configuration. Intentions use RBAC's
// sourced_metadata, from 1.33, and CEL's re.extract, from 1.34.
const OldestEnvoy = 34

// version is Envoy's major, minor and patch number. It is zero for any other client.
type version [3]uint32

func (v version) String() string {
	if v == (version{}) {
		return ""
	}
	return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2])
}

func (v version) tooOld() bool {
	return v != version{} && slices.Compare(v[:], []uint32{1, OldestEnvoy}) < 0
}
