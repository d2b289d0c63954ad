package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

var (
	soakFor  = flag.Duration("soak.for", 10*time.Second, "how long TestSoak takes steps; it takes each kind once in any case")
	soakSeed = flag.Uint64("soak.seed", 1, "the seed of TestSoak's steps")
)

// soakPause leaves most of the CPU to the proxies.
const soakPause = 10 * time.Millisecond

// soakLate is when a deny counts as late.
const soakLate = time.Second

// soakMesh is web, which calls api over HTTP and db over TCP.
type soakMesh struct {
	*h.Mesh
	t      *testing.T
	random *rand.Rand
	// The Envoys of api and db here are those that stay registered.
	web, db     *h.Sidecar
	api         []*h.Sidecar
	spares      []*soakSpare
	toAPI, toDB string
	// others holds the intentions for callers that do not exist.
	others []string
	policy serverPolicy
	// webLink carries web's stream.
	webLink *link
	// denies holds how long each deny took to stop a caller.
	denies     []time.Duration
	proofs     int
	xdsStarted time.Time
}

// soakSpare is an instance that comes and goes in the catalog while its Envoy keeps running.
type soakSpare struct {
	service    h.Service
	sidecar    *h.Sidecar
	registered bool
}

type soakStep struct {
	name        string
	take        func(*soakMesh)
	restartsXDS bool
}

var soakSteps = []soakStep{
	{name: "instance added or removed", take: (*soakMesh).toggleInstance},
	{name: "splitter", take: (*soakMesh).changeSplitter},
	{name: "resolver", take: (*soakMesh).changeResolvers},
	{name: "intentions", take: (*soakMesh).changeIntentions},
	{name: "xds killed", take: (*soakMesh).killXDS, restartsXDS: true},
	{name: "xds stopped", take: (*soakMesh).stopXDS, restartsXDS: true},
	{name: "Consul frozen", take: (*soakMesh).freezeConsul},
	{name: "Consul killed", take: (*soakMesh).killConsul},
	{name: "policy of xds emptied", take: (*soakMesh).emptyPolicy},
	{name: "CA rotated, an Envoy away", take: (*soakMesh).rotateWithoutAnEnvoy},
	{name: "agent crowded", take: (*soakMesh).crowdAgent},
}

// soakChanges is how many of soakSteps, from the first, are changes and not faults.
const soakChanges = 4

func TestSoak(t *testing.T) {
	s := soakStart(t)
	traffic := s.startTraffic()
	defer traffic.stop()
	var memory, goroutines []float64
	sample := func() {
		memory = append(memory, s.XDS.Metric("process_resident_memory_bytes")/(1<<20))
		goroutines = append(goroutines, s.XDS.Metric("go_goroutines"))
	}
	sample()
	taken, slowest, started := map[string]int{}, map[string]time.Duration{}, time.Now()
	// Deferred, so that a step which never takes effect still leaves a report.
	defer func() {
		traffic.stop()
		var report strings.Builder
		fmt.Fprintf(&report, "soak of %s with seed %d\n", time.Since(started).Round(time.Second), *soakSeed)
		for _, step := range soakSteps {
			fmt.Fprintf(&report, "%-26s %5d steps, changes flowed again within %s\n", step.name, taken[step.name], slowest[step.name].Round(time.Millisecond))
		}
		for _, c := range traffic.callers {
			fmt.Fprintf(&report, "%-26s %5d requests, %d failed\n", c.name, c.requests, c.failed)
			if c.failed > 0 || c.requests == 0 {
				t.Errorf("%s: %d of %d requests failed", c.name, c.failed, c.requests)
			}
		}
		fmt.Fprintf(&report, "%-26s %s\n", "denies", soakDenies(s.denies))
		fmt.Fprintf(&report, "%-26s %s\n%-26s %s\n", "xds resident memory, MiB", soakRange(memory), "xds goroutines", soakRange(goroutines))
		fmt.Fprintf(&report, "the last xds ran for %s", time.Since(s.xdsStarted).Round(time.Second))
		t.Log(report.String())
	}()

	for round := 0; round == 0 || time.Since(started) < *soakFor; round++ {
		for _, step := range s.deal(round) {
			if round > 0 && time.Since(started) > *soakFor {
				break
			}
			// One xds lives through the second half, or a leak could not show.
			if round > 0 && step.restartsXDS && time.Since(started) > *soakFor/2 {
				continue
			}
			traffic.step.Store(fmt.Sprintf("step %d (%s)", s.proofs, step.name))
			step.take(s)
			ended := time.Now()
			s.prove()
			slowest[step.name] = max(slowest[step.name], time.Since(ended))
			s.timeDeny()
			taken[step.name]++
			sample()
		}
	}
}

func soakDenies(times []time.Duration) string {
	if len(times) == 0 {
		return "none"
	}
	slices.Sort(times)
	inTime, _ := slices.BinarySearch(times, soakLate)
	return fmt.Sprintf("%5d written, median %s, slowest %s, %d later than %s", len(times),
		times[len(times)/2].Round(time.Millisecond), times[len(times)-1].Round(time.Millisecond), len(times)-inTime, soakLate)
}

func soakRange(samples []float64) string {
	return fmt.Sprintf("first %.0f, highest %.0f, last %.0f", samples[0], slices.Max(samples), samples[len(samples)-1])
}

func soakStart(t *testing.T) *soakMesh {
	m, policy := startWithPolicy(t)
	s := &soakMesh{Mesh: m, policy: policy, t: t, random: rand.New(rand.NewPCG(*soakSeed, 0)), xdsStarted: time.Now()}
	fillCatalog(s.Consul, 2*defaultWatches)
	s.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	s.changeResolvers()
	s.Intend("api", "web allow")
	s.Intend("db", "web allow")
	apiApp, dbApp := h.HTTPApp(t, "api"), h.TCPApp(t, "db")
	for _, version := range []string{"v1", "v2"} {
		s.api = append(s.api, s.Sidecar(h.Service{Name: "api", ID: "api-" + version, App: apiApp, Both: "Meta: {version: " + version + "}"}))
	}
	s.db = s.Sidecar(h.Service{Name: "db", App: dbApp})
	for _, service := range []h.Service{
		{Name: "api", ID: "api-spare", App: apiApp, Both: "Meta: {version: v2}"}, {Name: "db", ID: "db-spare", App: dbApp},
	} {
		s.spares = append(s.spares, &soakSpare{service, s.Sidecar(service), true})
	}
	upstreams := map[string]int{"api": h.FreePort(t), "db": h.FreePort(t)}
	s.toAPI, s.toDB = h.Local(upstreams["api"]), h.Local(upstreams["db"])
	var server string
	s.webLink, server = newLink(t, s.XDS.GRPC)
	s.web = s.Sidecar(h.Service{Name: "web", Upstreams: upstreams, EnvoyOptions: h.EnvoyOptions{Server: server}})
	s.prove()
	awaitPing(t, local, s.toDB, "db")
	return s
}

// deal shuffles one of each step. After the first round, which is all of a short run, changes outnumber faults.
func (s *soakMesh) deal(round int) []soakStep {
	steps := slices.Concat(soakSteps, slices.Repeat(soakSteps[:soakChanges], 4*min(round, 1)))
	s.random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	return steps
}

// prove makes new changes, and waits until they have reached every Envoy that stays registered.
func (s *soakMesh) prove() {
	s.proofs++
	proof := fmt.Sprintf("proof%dx", s.proofs)
	s.Write(`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /proof}}, Destination: {PrefixRewrite: /%s}}]}`, proof)
	for _, service := range []string{"api", "db"} {
		// A rule that agrees with the wildcard is not sent, so there is one of each.
		s.Intend(service, append([]string{"web allow", proof + "a allow", proof + "d deny"}, s.others...)...)
	}
	h.Eventually(s.t, "the route to "+proof, func() error {
		reply := h.Get(s.toAPI, "/proof")
		if err := reply.From("api"); err != nil || reply.Seen.Path == "/"+proof {
			return err
		}
		return fmt.Errorf("the path is %s", reply.Seen.Path)
	})
	s.db.AwaitAdmin("/config_dump?resource=ecds_filters", proof, true)
	for _, sidecar := range s.api {
		sidecar.AwaitAdmin("/config_dump?resource=dynamic_route_configs", proof, true)
	}
}

// timeDeny lets a caller in, denies it, and records how long it still got through.
func (s *soakMesh) timeDeny() {
	leaf := leafOf(s.t, s.Consul, "visitor")
	call := func() error { return pingAs(h.Local(s.db.Port), "db", leaf) }
	s.Intend("db", "web allow", "visitor allow")
	h.Eventually(s.t, "the visitor to be let in", call)
	s.Intend("db", "web allow", "visitor deny")
	written := time.Now()
	h.Eventually(s.t, "the visitor to be denied", func() error { return h.Closed(call()) })
	s.denies = append(s.denies, time.Since(written))
}

func (s *soakMesh) toggleInstance() {
	spare := s.spares[s.random.IntN(len(s.spares))]
	if spare.registered = !spare.registered; spare.registered {
		s.RegisterService(spare.service, spare.sidecar.Port)
	} else {
		s.Deregister(spare.sidecar.ID, spare.service.ID)
	}
	s.web.AwaitAdmin("/clusters", h.Local(spare.sidecar.Port)+"::", spare.registered)
}

func (s *soakMesh) changeSplitter() {
	if s.random.IntN(3) == 0 {
		s.Delete(api.ServiceSplitter, "api")
		return
	}
	weight := 1 + s.random.IntN(99)
	s.Write(`{Kind: service-splitter, Name: api, Splits: [{Weight: %d, ServiceSubset: v1}, {Weight: %d, ServiceSubset: v2}]}`, weight, 100-weight)
}

func (s *soakMesh) changeResolvers() {
	policies := []string{"round_robin", "least_request", "random"}
	s.Write(`{Kind: service-resolver, Name: api, ConnectTimeout: %ds, LoadBalancer: {Policy: %s},
		Subsets: {v1: {Filter: "Service.Meta.version == v1"}, v2: {Filter: "Service.Meta.version == v2"}}}`,
		5+s.random.IntN(20), policies[s.random.IntN(len(policies))])
	s.Write(`{Kind: service-resolver, Name: db, ConnectTimeout: %ds}`, 5+s.random.IntN(20))
}

// changeIntentions leaves the writing to the proof that follows, since a service has one entry for all its callers.
func (s *soakMesh) changeIntentions() {
	s.others = nil
	for _, caller := range []string{"*", "we", "web2", "cron", "api"} {
		if action := []string{"", "allow", "deny"}[s.random.IntN(3)]; action != "" {
			s.others = append(s.others, caller+" "+action)
		}
	}
}

type soakTraffic struct {
	callers []*soakCaller
	// step names what is going on, for the message about a failure.
	step    atomic.Value
	stopped atomic.Bool
	running sync.WaitGroup
}

// soakCaller's counts may be read once the traffic has stopped.
type soakCaller struct {
	name             string
	call             func() error
	requests, failed int
}

func (s *soakMesh) startTraffic() *soakTraffic {
	request := h.Request{Address: s.toAPI}
	traffic := &soakTraffic{callers: []*soakCaller{
		{name: "HTTP, new connections", call: func() error { return request.Do().From("api") }},
		{name: "HTTP, held connections", call: s.onHeld(s.toAPI, func(c *h.Conn) error { return c.Do(request).From("api") })},
		{name: "TCP, new connections", call: func() error { return local.Ping(s.toDB, "db") }},
		{name: "TCP, held connections", call: s.onHeld(s.toDB, func(c *h.Conn) error { return c.Ping("db") })},
	}}
	traffic.step.Store("the start")
	const mostLogged = 5
	longest := *soakFor + time.Duration(len(soakSteps))*h.Patience
	deadline := time.Now().Add(longest)
	for _, c := range traffic.callers {
		traffic.running.Go(func() {
			for ; !traffic.stopped.Load() && c.requests < int(longest/soakPause) && time.Now().Before(deadline); c.requests++ {
				if err := c.call(); err != nil {
					if c.failed++; c.failed <= mostLogged {
						s.t.Errorf("%s, during %s: %v", c.name, traffic.step.Load(), err)
					}
				}
				time.Sleep(soakPause)
			}
		})
	}
	return traffic
}

func (tr *soakTraffic) stop() {
	tr.stopped.Store(true)
	tr.running.Wait()
}

// onHeld makes calls on several connections in turn, so that some are to an instance that is removed. One that fails is
// replaced, so that one cut counts once.
func (s *soakMesh) onHeld(address string, call func(*h.Conn) error) func() error {
	conns, turn := make([]*h.Conn, 4), 0
	for i := range conns {
		conns[i] = hold(s.t, local, address)
	}
	return func() error {
		turn = (turn + 1) % len(conns)
		err := call(conns[turn])
		if err == nil {
			return nil
		}
		fresh, dialErr := local.Connect(address)
		if dialErr == nil {
			conns[turn].Close()
			conns[turn] = fresh
			s.t.Cleanup(func() { fresh.Close() })
		}
		return cmp.Or(dialErr, err)
	}
}
