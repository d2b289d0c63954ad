package e2e

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	gocmp "github.com/google/go-cmp/cmp"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/e2e/oracle"
	"github.com/xds/xds/internal/load"
)

const (
	usualPlanSeeds = 3
	planRounds     = 10
)

var planSeeds = flag.Uint64("plan.seeds", usualPlanSeeds, "how many generated meshes to plan edits on")

// planned is what xds plan --json prints.
type planned struct {
	Result string
	Edits  []struct{ Kind, Name, File, Effect, Refusal string }
	Calls  []struct {
		Source, Destination, Change, Request, Proxy, Reason string
		Mapped                                              bool
	}
	Shifts []struct {
		Service       string
		Callers       []string
		Before, After []struct {
			Target  string
			Percent float64
		}
	}
	NewProblems    []finding `json:"new_problems"`
	SolvedProblems []finding `json:"solved_problems"`
	Proxies        []struct {
		ID      string
		Changes []struct{ Type, Name, Change string }
		Drains  []string
	}
}

type finding struct{ Code, Subject string }

func plan(t *testing.T, m *h.Mesh, args ...string) (p planned) {
	t.Helper()
	o := ask(t, m, append([]string{"plan", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(o.stdout), &p); err != nil {
		t.Fatalf("xds plan %q: %s%s", args, o.stdout, o.stderr)
	}
	equal(t, "the exit code of a plan that is "+p.Result, o.code, map[string]int{"broken": 1, "unknown": 2}[p.Result])
	return p
}

// answerOf asks the admin port.
func answerOf[T any](t *testing.T, m *h.Mesh, path string) (answer T) {
	t.Helper()
	reply := h.Get(m.XDS.Admin, path, "X-Consul-Token: "+m.Token)
	h.Check(t, reply.Is(200))
	h.Check(t, json.Unmarshal([]byte(reply.Body), &answer))
	return answer
}

type mapCall struct {
	Source, Destination, State, Reason string
	Conditional, Unseen                bool
}

type fleetStatus struct {
	Proxies []struct {
		ID, Name, Node, Service, State, Replica string
		Types                                   map[string]struct{ State string }
	}
	Problems []finding
	Replicas []struct {
		Name, Error string
		Self        bool
	}
}

// served is what the server does at one moment.
type served struct {
	// Resources holds JSON by "PROXY TYPE NAME".
	Resources map[string]string
	Calls     map[[2]string]mapCall
	Problems  map[finding]bool
}

func observe(t *testing.T, m *h.Mesh) served {
	t.Helper()
	s := served{Resources: map[string]string{}, Calls: map[[2]string]mapCall{}, Problems: map[finding]bool{}}
	status := answerOf[fleetStatus](t, m, "/v1/status")
	for _, problem := range status.Problems {
		s.Problems[problem] = true
	}
	for _, proxy := range status.Proxies {
		if proxy.State != "serving" {
			s.Resources[proxy.ID+" is "+proxy.State] = ""
			continue
		}
		for types, resources := range answerOf[map[string][]map[string]any](t, m, "/v1/config?id="+url.QueryEscape(proxy.ID)) {
			for _, r := range resources {
				// A plan has no leaves.
				if r["tls_certificate"] == nil {
					encoded, _ := json.Marshal(r)
					s.Resources[fmt.Sprint(proxy.ID, " ", strings.TrimSuffix(types, "s"), " ", cmp.Or(r["name"], r["cluster_name"]))] = string(encoded)
				}
			}
		}
	}
	for _, call := range answerOf[struct{ Calls []mapCall }](t, m, "/v1/map?details=true").Calls {
		s.Calls[[2]string{call.Source, call.Destination}] = call
	}
	return s
}

// differences lists what has changed in the proxies and the Problems.
func (s served) differences(after served) (lines []string) {
	for key, was := range s.Resources {
		if is, stays := after.Resources[key]; !stays {
			lines = append(lines, key+" removed")
		} else if is != was {
			lines = append(lines, key+" changed")
		}
	}
	for key := range after.Resources {
		if _, was := s.Resources[key]; !was {
			lines = append(lines, key+" added")
		}
	}
	for change, sides := range map[string][2]served{"new": {s, after}, "solved": {after, s}} {
		for problem := range sides[1].Problems {
			if !sides[0].Problems[problem] {
				lines = append(lines, fmt.Sprint(change, problem))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// differences is served.differences as the plan foresees them. A Problem may give way to another of its code and subject.
func (p planned) differences(before served) (lines []string) {
	for _, proxy := range p.Proxies {
		for _, change := range proxy.Changes {
			lines = append(lines, fmt.Sprint(proxy.ID, " ", change.Type, " ", change.Name, " ", change.Change))
		}
	}
	for _, problem := range p.NewProblems {
		if !before.Problems[problem] {
			lines = append(lines, fmt.Sprint("new", problem))
		}
	}
	for _, problem := range p.SolvedProblems {
		if !slices.Contains(p.NewProblems, problem) {
			lines = append(lines, fmt.Sprint("solved", problem))
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

// checkCalls holds the plan's calls to the map, and to explain's answers afterwards.
func (p planned) checkCalls(t *testing.T, m *h.Mesh, before, after served) error {
	listed, moved := map[[3]string]bool{}, map[[2]string]bool{}
	for _, call := range p.Calls {
		listed[[3]string{call.Source, call.Destination, call.Change}] = true
		// The map and explain go by a proxy's best upstream, so only the listeners show that one of several moves.
		if strings.Contains(call.Reason, "nothing leads there from") {
			moved[[2]string{call.Source, call.Destination}] = true
			continue
		}
		if _, mapped := before.Calls[[2]string{call.Source, call.Destination}]; mapped != call.Mapped {
			return fmt.Errorf("the map had this call is %t: %+v", mapped, call)
		}
		if call.Change != "stops" && call.Change != "starts" {
			continue
		}
		// An external service ends with its entry.
		question := url.Values{"source": {call.Source}, "destination": {call.Destination}}
		if call.Change == "stops" && strings.Contains(h.Get(m.XDS.Admin, "/v1/explain?"+question.Encode()).Body, `there is no service \"`+call.Destination) {
			continue
		}
		e := explained(t, m, cmp.Or(call.Proxy, call.Source), call.Destination, exampleRequest(call.Request))
		fails := e.Result == "broken"
		// Where only one split starts, another may fail as before.
		if _, fault, isPart := strings.Cut(call.Reason, "% of calls, "); isPart && call.Change == "starts" {
			fault, _, _ = strings.Cut(fault, "; also for ")
			fails = fails && strings.Contains(fmt.Sprint(e.Steps), fault)
		}
		if fails != (call.Change == "stops") {
			return fmt.Errorf("the plan had %+v, and explain says %+v", call, e)
		}
	}
	hasUpstream := func(call [2]string) bool {
		names := slices.AppendSeq(slices.Collect(maps.Keys(before.Resources)), maps.Keys(after.Resources))
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, call[0]+"-sidecar-proxy listener "+call[1]+":") })
	}
	for key, was := range before.Calls {
		is, stays := after.Calls[key]
		isPlain := func(call mapCall) bool { return call.State == "allowed" && !call.Conditional }
		has := func(change string) bool { return listed[[3]string{key[0], key[1], change}] }
		switch {
		case !stays || moved[key]:
		case strings.Contains(was.Reason+is.Reason, "has no upstream") && !has("stops") && !has("starts") && !hasUpstream(key):
			// Only another service's routes led there, and the call to that one has the verdict.
		case was.State == "allowed" && is.State != "allowed" && !has("stops"),
			was.State != "allowed" && is.State == "allowed" && !has("starts"),
			isPlain(is) && has("stops"),
			isPlain(was) && has("starts"):
			return fmt.Errorf("the call was %+v and is %+v, and the plan had %+v", was, is, p.Calls)
		}
	}
	return nil
}

// exampleRequest reads such as "GET /admin, x-user: 7".
func exampleRequest(text string) h.Request {
	return parseCall("", strings.ReplaceAll(cmp.Or(text, "GET /"), ", ", "|"))
}

// TestAPlanEqualsWhatTheServerThenDoes edits one generated mesh with the entries and registrations of others.
func TestAPlanEqualsWhatTheServerThenDoes(t *testing.T) {
	need(t)
	t.Parallel()
	var ran, stops, starts, refusals, problems, resources atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d plans foresaw %d stops, %d starts, %d refusals, %d new Problems and %d changed resources",
			ran.Load(), stops.Load(), starts.Load(), refusals.Load(), problems.Load(), resources.Load())
		if ran.Load() >= usualPlanSeeds*planRounds && min(stops.Load(), starts.Load(), refusals.Load(), problems.Load()) == 0 {
			t.Error("the edits were too tame")
		}
	})
	for seed := range *planSeeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			m := connectedMesh(t, seed)
			random := rand.New(rand.NewPCG(seed, 1))
			before := observe(t, m)
			for round := range uint64(planRounds) {
				args, writes := randomEdits(t, m, random, plannableMesh(1000*(round+1)+seed), before)
				p := plan(t, m, args...)
				if diff := gocmp.Diff(before, observe(t, m)); diff != "" {
					t.Fatalf("before round %d, the server has moved on from what the last plan said:\n%s", round, diff)
				}
				for _, e := range p.Edits {
					write := writes[cmp.Or(e.File, e.Kind+"/"+e.Name)]
					if err := write(); (err != nil) != (e.Effect == "refused") {
						t.Fatalf("the plan had %+v, and Consul says: %v", e, err)
					} else if err != nil {
						refusals.Add(1)
					}
				}
				var after served
				h.Eventually(t, fmt.Sprintf("the server to do what round %d planned for %+v", round, p.Edits), func() error {
					m.SyncProxies()
					after = observe(t, m)
					return sameLines(p.differences(before), before.differences(after))
				})
				awaitNewMap(t, m)
				after = observe(t, m)
				h.Check(t, p.checkCalls(t, m, before, after))
				before = after
				for _, call := range p.Calls {
					map[string]*atomic.Int64{"stops": &stops, "starts": &starts, "changes": {}, "still_fails": {}}[call.Change].Add(1)
				}
				problems.Add(int64(len(p.NewProblems)))
				resources.Add(int64(len(p.differences(served{}))))
				ran.Add(1)
			}
		})
	}
}

func sameLines(planned, done []string) error {
	without := func(lines, others []string) string {
		return strings.Join(slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) }), "\n")
	}
	if slices.Equal(planned, done) {
		return nil
	}
	return fmt.Errorf("\nonly planned:\n%s\nonly done:\n%s", without(planned, done), without(done, planned))
}

// awaitNewMap returns once the server has built its map anew, as a call that is declared only now shows.
func awaitNewMap(t *testing.T, m *h.Mesh) {
	name := fmt.Sprint("marker-", rand.Uint32())
	m.Write(`{Kind: service-intentions, Name: marked, Sources: [{Name: %s, Action: allow}]}`, name)
	h.Eventually(t, "a new map", func() error {
		if !strings.Contains(h.Get(m.XDS.Admin, "/v1/map").Body, name) {
			return fmt.Errorf("it lacks %s", name)
		}
		return nil
	})
}

// plannableMesh returns a generated mesh whose registrations set no protocol and no gateway mode. The catalog cannot
// tell those from the same ones that the agent has copied in, so a plan only names that doubt.
func plannableMesh(seed uint64) oracle.Mesh {
	type object = map[string]any
	mesh := oracle.Generate(seed, oracle.Alone)
	for _, write := range mesh.Writes {
		// Without a port, no call could reach the apps that are only in the catalog.
		service, _ := write.Body.(object)["Service"].(object)
		if proxy, ok := service["Proxy"].(object); ok {
			proxy["LocalServicePort"] = 8080
		}
		proxy, _ := write.Body.(object)["Proxy"].(object)
		delete(proxy, "MeshGateway")
		upstreams, _ := proxy["Upstreams"].([]object)
		for _, upstream := range upstreams {
			delete(upstream, "MeshGateway")
			delete(upstream["Config"].(object), "protocol")
		}
	}
	return mesh
}

// connectedMesh returns a generated mesh in which every proxy has a simulated Envoy, a third of them classic.
func connectedMesh(t *testing.T, seed uint64) *h.Mesh {
	m := writeMesh(t, plannableMesh(seed), oracle.Alone).WithXDS(binary)
	for i, proxy := range answerOf[fleetStatus](t, m, "/v1/status").Proxies {
		version := &corev3.BuildVersion{Version: &typev3.SemanticVersion{MajorNumber: 1, MinorNumber: []uint32{40, 40, 24}[i%3]}}
		node := &corev3.Node{Id: proxy.ID, UserAgentName: "envoy", UserAgentVersionType: &corev3.Node_UserAgentBuildVersion{UserAgentBuildVersion: version}}
		client, err := load.Connect(t.Context(), load.Config{Address: m.XDS.GRPC, Delta: true, Node: node})
		h.Check(t, err)
		t.Cleanup(client.Close)
		h.Check(t, client.Wait(t.Context(), func(s load.State) bool { return s.Ready }))
	}
	awaitNewMap(t, m)
	return m
}

// randomEdits returns the arguments for xds plan, and how to make each edit, by its file or its KIND/NAME.
func randomEdits(t *testing.T, m *h.Mesh, random *rand.Rand, other oracle.Mesh, now served) (args []string, writes map[string]func() error) {
	candidates := map[string]oracle.Write{}
	for _, write := range other.Writes {
		body := write.Body.(map[string]any)
		switch {
		case write.Path == "/v1/config":
			candidates[fmt.Sprint(body["Kind"], "/", cmp.Or(body["Name"], "mesh"))] = write
		case write.Path == "/v1/agent/service/register" && body["Kind"] == "connect-proxy":
			candidates[fmt.Sprint("service/", body["Name"])] = write
		}
	}
	names := slices.Sorted(maps.Keys(candidates))
	random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	names = names[:1+random.IntN(5)]

	// The other mesh's intentions seldom concern a call that this one has.
	calls := slices.SortedFunc(maps.Keys(now.Calls), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	calls = slices.DeleteFunc(calls, func(call [2]string) bool { return call[1] == "marked" })
	if healthy := slices.DeleteFunc(slices.Clone(calls), func(call [2]string) bool { return now.Calls[call].State == "unhealthy" }); len(healthy) > 0 {
		calls = healthy
	}
	call := calls[random.IntN(len(calls))]
	source := []map[string]any{
		{"Name": call[0], "Action": "allow"},
		{"Name": call[0], "Action": "deny"},
		{"Name": "*", "Action": "deny"},
		{"Name": call[0], "Permissions": []any{map[string]any{"Action": "deny", "HTTP": map[string]any{"PathRegex": "/v[12]/.*", "Methods": []string{"PUT"}}}}},
	}[random.IntN(4)]
	entry := map[string]any{"Kind": "service-intentions", "Name": call[1], "Sources": []any{source}}
	candidates["service-intentions/"+call[1]] = oracle.Write{Path: "/v1/config", Body: entry}
	names = slices.Compact(slices.Sorted(slices.Values(append(names, "service-intentions/"+call[1]))))

	writes = map[string]func() error{}
	for i := range names {
		write := candidates[names[i]]
		kind, name, _ := strings.Cut(names[i], "/")
		if kind != "service" && random.IntN(4) == 0 {
			args = append(args, "--delete", names[i])
			writes[names[i]] = func() error { _, err := m.Client.ConfigEntries().Delete(kind, name, nil); return err }
			continue
		}
		content := write.Body
		if kind == "service" {
			content = map[string]any{"service": write.Body}
		}
		encoded, err := json.Marshal(content)
		h.Check(t, err)
		file := h.WriteFile(t, "edit.json", string(encoded))
		args = append(args, file)
		writes[file] = func() error { _, err := m.Client.Raw().Write(write.Path, write.Body, nil, nil); return err }
	}
	return args, writes
}
