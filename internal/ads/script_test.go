package ads

import (
	"maps"
	"slices"
	"strings"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/load"
)

// script is a stream that a test drives step by step, in words that fit both variants.
type script struct {
	*load.Stream
	t     tester
	delta bool
	names map[load.Type][]string
	last  map[load.Type]load.Response
}

func (w *world) open(changes ...func(*load.Config)) *script {
	w.t.Helper()
	stream, err := load.Open(w.ctx, w.config(changes...))
	check(w.t, err)
	w.t.Cleanup(stream.Close)
	return &script{
		Stream: stream,
		t:      w.t,
		delta:  w.delta,
		names:  map[load.Type][]string{},
		last:   map[load.Type]load.Response{},
	}
}

func (s *script) send(r load.Request) {
	s.t.Helper()
	check(s.t, s.Send(r))
}

// reply answers the last response of a type, and changes no names.
func (s *script) reply(t load.Type) load.Request {
	r := load.Request{Type: t, Nonce: s.last[t].Nonce}
	if !s.delta {
		r.Names = s.names[t]
		r.Version = s.last[t].Version
	}
	return r
}

func (s *script) ack(t load.Type) { s.send(s.reply(t)) }

func (s *script) nack(t load.Type) {
	r := s.reply(t)
	r.Reject = "no"
	s.send(r)
}

func (s *script) subscribe(t load.Type, names ...string) {
	s.names[t] = append(s.names[t], names...)
	if s.delta {
		s.send(load.Request{Type: t, Names: names})
	} else {
		s.ack(t)
	}
}

func (s *script) unsubscribe(t load.Type, names ...string) {
	s.names[t] = slices.DeleteFunc(s.names[t], func(name string) bool { return slices.Contains(names, name) })
	if s.delta {
		s.send(load.Request{Type: t, Unsubscribe: names})
	} else {
		s.ack(t)
	}
}

func (s *script) next() *load.Response {
	s.t.Helper()
	r, err := s.Recv()
	check(s.t, err)
	s.last[r.Type] = *r
	return r
}

// expect demands that the next response has exactly these names. A leading - marks a removal.
func (s *script) expect(t load.Type, names ...string) *load.Response {
	s.t.Helper()
	r := s.next()
	names = slices.Sorted(slices.Values(names))
	if r.Type != t || !slices.Equal(namesIn(r), names) {
		s.t.Fatalf("got %s %q\nwant %s %q", r.Type, namesIn(r), t, names)
	}
	return r
}

// expectChange is for clusters and listeners, where the state of the world repeats the unchanged and omits the removed.
func (s *script) expectChange(t load.Type, unchanged []string, changes ...string) {
	s.t.Helper()
	if !s.delta {
		changes = append(slices.DeleteFunc(changes, func(name string) bool { return name[0] == '-' }), unchanged...)
	}
	s.expect(t, changes...)
}

// fetch subscribes to names that exist, and ACKs the answer.
func (s *script) fetch(t load.Type, names ...string) *load.Response {
	s.t.Helper()
	s.subscribe(t, names...)
	defer s.ack(t)
	return s.expect(t, names...)
}

// fetchAll subscribes to the wildcard, and ACKs the answer.
func (s *script) fetchAll(t load.Type, want ...string) *load.Response {
	s.t.Helper()
	s.subscribe(t)
	defer s.ack(t)
	return s.expect(t, want...)
}

// drain returns the responses that the requests so far have made due. It asks for something that is always answered
// at once, twice over: the first answer may be in the middle of a batch, but the second is in a later one.
func (s *script) drain() (responses []*load.Response) {
	s.t.Helper()
	for range 2 {
		s.subscribe(load.Extension, "*")
		for r := s.next(); r.Type != load.Extension; r = s.next() {
			responses = append(responses, r)
		}
		s.unsubscribe(load.Extension, "*")
	}
	return responses
}

func (s *script) expectNothing() {
	s.t.Helper()
	for _, r := range s.drain() {
		s.t.Fatalf("got %s %q, want nothing", r.Type, namesIn(r))
	}
}

// expectEnd demands that the stream ends, with no response before that.
func (s *script) expectEnd(code codes.Code, text string) {
	s.t.Helper()
	r, err := s.Recv()
	if err == nil {
		s.t.Fatalf("got %s %q, want the status %s", r.Type, namesIn(r), code)
	}
	if !hasStatus(err, code, text) {
		s.t.Fatalf("got %v, want the status %s with %q", err, code, text)
	}
}

// awaitEnd reads past any responses to the stream's status.
func (s *script) awaitEnd(code codes.Code, text string) {
	s.t.Helper()
	var err error
	for err == nil {
		_, err = s.Recv()
	}
	if !hasStatus(err, code, text) {
		s.t.Fatalf("got %v, want the status %s with %q", err, code, text)
	}
}

func hasStatus(err error, code codes.Code, text string) bool {
	return status.Code(err) == code && strings.Contains(err.Error(), text)
}

func namesIn(r *load.Response) (names []string) {
	for _, resource := range r.Resources {
		names = append(names, resource.Name)
	}
	for _, name := range r.Removed {
		names = append(names, "-"+name)
	}
	slices.Sort(names)
	return names
}

func versionsIn(r *load.Response) map[string]string {
	versions := map[string]string{}
	for _, resource := range r.Resources {
		versions[resource.Name] = resource.Version
	}
	return versions
}

func heldBy(s load.State, t load.Type) []string { return slices.Sorted(maps.Keys(s.Resources[t])) }

func countEndpoints(r load.Resource) (n int) {
	assignment, _ := r.Message.(*endpointv3.ClusterLoadAssignment)
	for _, level := range assignment.GetEndpoints() {
		n += len(level.GetLbEndpoints())
	}
	return n
}

func hasEndpoints(service string, n int) func(load.State) bool {
	return func(s load.State) bool { return countEndpoints(s.Resources[load.Endpoint][clusterOf(service)]) == n }
}
