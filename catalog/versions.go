package catalog

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// serverVersions is what the versions of Consul's servers allow. A version 1.N is known by its minor number N.
type serverVersions struct {
	newest atomic.Int64
	oldest atomic.Int64
	// kindWatches restarts the watches of config entries when has gives a new answer.
	kindWatches cancelGroup
}

// record takes in the current list of servers.
func (v *serverVersions) record(servers []*api.ServiceEntry) {
	v.oldest.Store(int64(oldestMinor(servers)))

	newest := newestMinor(servers)
	previous := int(v.newest.Swap(int64(newest)))
	kindsChanged := slices.ContainsFunc(state.EntryKinds(), func(kind state.EntryKind) bool {
		return mayHave(previous, kind) != mayHave(newest, kind)
	})
	if kindsChanged {
		v.kindWatches.cancelAll()
	}
}

// has reports whether the servers are to be asked for a kind of config entry.
func (v *serverVersions) has(kind state.EntryKind) bool { return mayHave(int(v.newest.Load()), kind) }

func mayHave(minor int, kind state.EntryKind) bool { return kind.Required || minor >= kind.SinceMinor }

// newestMinor returns the newest version that any server may run. An unknown one is above all others.
func newestMinor(servers []*api.ServiceEntry) int {
	newest := 0
	for _, server := range servers {
		newest = max(newest, minorOf(server, math.MaxInt))
	}
	return newest
}

// oldestMinor returns the oldest version that any server may run. An unknown one is below all others.
func oldestMinor(servers []*api.ServiceEntry) int {
	oldest := math.MaxInt
	for _, server := range servers {
		oldest = min(oldest, minorOf(server, 0))
	}
	return oldest
}

// minorOf returns the N of a server's version 1.N. Any later major version is above them all.
func minorOf(server *api.ServiceEntry, ifUnknown int) int {
	var major, minor int
	_, err := fmt.Sscanf(server.Service.Meta["version"], "%d.%d", &major, &minor)
	switch {
	case err != nil:
		return ifUnknown
	case major > 1:
		return math.MaxInt
	}
	return minor
}

// version is a major, a minor and a patch number.
type version [3]int

// anyMayBe reports whether some server may run a version or a later one.
func anyMayBe(servers []*api.ServiceEntry, least version) bool {
	return slices.ContainsFunc(servers, func(server *api.ServiceEntry) bool {
		v, known := versionOf(server)
		return !known || slices.Compare(v[:], least[:]) >= 0
	})
}

func versionOf(server *api.ServiceEntry) (v version, known bool) {
	_, err := fmt.Sscanf(server.Service.Meta["version"], "%d.%d.%d", &v[0], &v[1], &v[2])
	return v, err == nil
}

// oldestVersion returns "" if no server says its version.
func oldestVersion(servers []*api.ServiceEntry) string {
	var known []version
	for _, server := range servers {
		if v, ok := versionOf(server); ok {
			known = append(known, v)
		}
	}
	if len(known) == 0 {
		return ""
	}
	v := slices.MinFunc(known, func(a, b version) int { return slices.Compare(a[:], b[:]) })
	return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2])
}
