package e2e

import (
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// letItLast sleeps, since a fault's length is part of it. In a long run that can pass the time after which xds ends its
// streams.
func (s *soakMesh) letItLast() {
	time.Sleep(time.Duration(s.random.Float64() * float64(min(*soakFor/8, 40*time.Second))))
}

func (s *soakMesh) killXDS() {
	s.XDS.Kill()
	s.XDS.Start()
	s.xdsStarted = time.Now()
}

func (s *soakMesh) stopXDS() {
	s.XDS.Signal(syscall.SIGTERM)
	equal(s.t, "the exit code of xds", s.XDS.ExitCode(s.t), 0)
	s.XDS.Start()
	s.xdsStarted = time.Now()
}

func (s *soakMesh) freezeConsul() {
	s.Signal(syscall.SIGSTOP)
	s.letItLast()
	s.Signal(syscall.SIGCONT)
	s.awaitWrite()
}

func (s *soakMesh) killConsul() {
	s.Kill()
	s.Start()
	s.awaitWrite()
}

// awaitWrite is needed because Consul can answer reads before it takes writes.
func (s *soakMesh) awaitWrite() {
	h.Eventually(s.t, "Consul to take a write", func() error {
		_, err := s.Client.KV().Put(&api.KVPair{Key: "soak"}, nil)
		return err
	})
}

func (s *soakMesh) emptyPolicy() {
	s.policy.set("")
	awaitReadiness(s.t, s.XDS, 503)
	s.changeResolvers()
	s.Intend("db", "web allow")
	s.letItLast()
	s.policy.set(h.ReadPolicy)
}

// rotateWithoutAnEnvoy makes leaves that web cannot verify, while it is off its stream.
func (s *soakMesh) rotateWithoutAnEnvoy() {
	sidecars := append([]*h.Sidecar{s.web, s.db}, s.api...)
	var leaves []string
	for _, sidecar := range sidecars {
		leaves = append(leaves, leafVersion(s.t, sidecar))
	}
	waits := strings.Count(s.XDS.Output(), keepingOldLeaves)
	s.webLink.set(linkCut)
	forced := s.random.IntN(2) == 0
	rotateRoot(s.t, s.Consul, forced)
	if !forced {
		rotateRoot(s.t, s.Consul, false)
	}
	awaitLogged(s.t, s.XDS, keepingOldLeaves, waits+1)
	s.webLink.set(linkUp)
	for i, sidecar := range sidecars {
		awaitOtherLeaf(s.t, sidecar, leaves[i])
	}
}

// crowdAgent runs three more servers on the agent, until it has room for others again.
func (s *soakMesh) crowdAgent() {
	var others []*h.XDS
	for range 3 {
		others = append(others, h.NewXDS(s.t, binary, s.Consul))
	}
	for _, other := range others {
		other.Launch()
		defer other.Kill()
	}
	for _, other := range others {
		awaitReadiness(s.t, other, 200)
	}
	h.Eventually(s.t, "room for others", func() error { return servesOthers(s.Consul) })
}
