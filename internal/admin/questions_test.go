package admin_test

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"
)

func cancelled(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}

// addKeys records the path of every plain value in some JSON. The items of a list share theirs.
func addKeys(keys map[string]bool, path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			addKeys(keys, strings.TrimPrefix(path+"."+key, "."), item)
		}
	case []any:
		for _, item := range value {
			addKeys(keys, path+"[]", item)
		}
	default:
		keys[path] = true
	}
}

// expectKeys checks that a reply is JSON with exactly these keys, which white space separates.
func expectKeys(t *testing.T, what string, got reply, want string) {
	t.Helper()
	got.expectHeader(t, what, "Content-Type", "application/json")
	var value any
	check(t, json.Unmarshal([]byte(got.body), &value))
	keys := map[string]bool{}
	addKeys(keys, "", value)
	sorted := slices.Sorted(strings.FieldsSeq(want))
	if diff := cmp.Diff(sorted, slices.Sorted(maps.Keys(keys))); diff != "" {
		t.Errorf("the keys of %s (-want +got):\n%s", what, diff)
	}
}

const (
	proxyKeys = `
		proxies[].id proxies[].kind proxies[].service proxies[].node proxies[].envoy proxies[].peer
		proxies[].state proxies[].wrong
		proxies[].types.cluster.state proxies[].types.endpoint.state proxies[].types.secret.state
		proxies[].types.listener.state proxies[].types.route.state proxies[].types.extension.state`
	problemKeys = `
		problems[].code problems[].subject problems[].cause problems[].fix`
)

func TestAnswersKeepTheirKeys(t *testing.T) {
	s := newServer(t)
	check(t, s.connect("web-proxy", "operator"))
	// A call is conditional or unseen only while it works, which the refused proxy ends.
	got := s.get("/v1/map", asOperator)
	got.expect(t, "the map", http.StatusOK, "")
	expectKeys(t, "the map", got, `
		services[].name services[].healthy services[].total
		calls[].source calls[].destination calls[].state calls[].conditional calls[].unseen`)
	if s.connect("api-proxy", "reader") == nil {
		t.Fatal("a token that may not write api got its configuration")
	}
	for route, keys := range map[string]string{
		"/v1/status": proxyKeys + problemKeys + `
			proxies[].reason problems[].for[] problems[].count`,
		"/v1/proxy?id=web": proxyKeys + problemKeys + `
			listeners[].name listeners[].address listeners[].protocol
			upstreams[].service upstreams[].dial upstreams[].host upstreams[].protocol
			certificate_expires`,
		"/v1/explain?source=web&destination=api": `
			source destination result
			steps[].name steps[].result steps[].text steps[].fix`,
	} {
		got := s.get(route, asOperator)
		got.expect(t, route, http.StatusOK, "")
		expectKeys(t, route, got, keys)
	}
}

func TestConfigIsByTypeAndHoldsNoKey(t *testing.T) {
	s := newServer(t)
	check(t, s.connect("web-proxy", "operator"))
	got := s.get("/v1/config?id=web&node=n1", asOperator)
	got.expect(t, "the config", http.StatusOK, `"private_key":{"inline_string":"[redacted]"}`)
	var config map[string][]map[string]any
	check(t, json.Unmarshal([]byte(got.body), &config))
	want := []string{"clusters", "endpoints", "extensions", "listeners", "routes", "secrets"}
	if diff := cmp.Diff(want, slices.Sorted(maps.Keys(config))); diff != "" {
		t.Errorf("the types (-want +got):\n%s", diff)
	}
	if strings.Contains(got.body, "PRIVATE KEY") {
		t.Error("the config holds a private key")
	}
}

// The page loops over these lists, so none may be null.
func TestEmptyListsAreLists(t *testing.T) {
	s := newUnsyncedServer(t)
	for route, want := range map[string]string{
		"/v1/status": `{"unready":"waiting for the first full sync with Consul","proxies":[],"problems":[]}`,
		"/v1/map":    `{"services":[],"calls":[]}`,
	} {
		s.get(route, asOperator).expect(t, route, http.StatusOK, want)
	}
	s.register("db", "10.0.0.3", api.AgentServiceConnectProxyConfig{})
	for _, want := range []string{`"problems":[]`, `"upstreams":[]`} {
		s.get("/v1/proxy?id=db", asOperator).expect(t, "a plain proxy", http.StatusOK, want)
	}
}

func TestExplainGetsEveryParameter(t *testing.T) {
	s := newServer(t)
	const route = "/v1/explain?source=web&destination=api"
	for query, want := range map[string]string{
		"&method=POST&path=/admin&header=x-a:1&header=x-b:2": "denies POST /admin",
		"&method=POST&path=/admin&header=x-a:1":              "matches POST /admin, and the default allows it",
		"":                                                   "matches GET /, and the default allows it",
	} {
		s.get(route+query, asOperator).expect(t, query, http.StatusOK, want)
	}
}

func TestAMistakeInTheQuestionIsABadRequest(t *testing.T) {
	s := newServer(t)
	for route, cause := range map[string]string{
		"/v1/proxy":                 `there is no proxy \"\"`,
		"/v1/proxy?id=webb":         `did you mean \"web\"?`,
		"/v1/proxy?id=web&node=n2":  `there is no proxy \"web\" on node \"n2\"`,
		"/v1/config?id=web&node=n2": `there is no proxy \"web\" on node \"n2\"`,
		"/v1/config?id=web":         "which is absent",
		"/v1/explain?source=web":    "name a source and a destination",
		"/v1/explain?source=web&destination=api&header=oops": "is not of the form",
	} {
		got := s.get(route, asOperator)
		got.expect(t, route, http.StatusBadRequest, cause)
		got.expectHeader(t, route, "ETag", "")
		expectKeys(t, route, got, "error")
	}
}

func TestAQuestionThatConsulLeavesOpenIsUnavailable(t *testing.T) {
	s := newServer(t)
	// Nothing fetches another datacenter here.
	s.register("far", "10.0.0.3", api.AgentServiceConnectProxyConfig{
		Upstreams: []api.Upstream{{DestinationName: "api", Datacenter: "dc2", LocalBindPort: 9001}},
	})
	s.get("/v1/map", asOperator).expect(t, "a first use of the token", http.StatusOK, "")
	got := s.do(cancelled(s.ctx), http.MethodGet, "/v1/explain?source=far&destination=api", asOperator)
	got.expect(t, "explain", http.StatusServiceUnavailable, "waiting for Consul")
	expectKeys(t, "explain", got, "error")
}

func TestAnUnchangedAnswerIsNotSentAgain(t *testing.T) {
	s := newServer(t)
	first := s.get("/v1/status", asOperator)
	first.expectHeader(t, "the first answer", "Cache-Control", "no-store")
	tag := first.header.Get("ETag")
	if len(tag) < 3 || tag[0] != '"' || tag[len(tag)-1] != '"' {
		t.Fatalf("the ETag %s is no quoted text", tag)
	}
	held := "If-None-Match: " + tag

	again := s.get("/v1/status", asOperator, held)
	again.expectHeader(t, "the same answer", "ETag", tag)
	if again.status != http.StatusNotModified || again.body != "" {
		t.Errorf("the same answer is %d %q, want an empty 304", again.status, again.body)
	}
	s.get("/v1/status", held).expect(t, "without a token", http.StatusForbidden, "")
	s.get("/v1/map", asOperator, held).expect(t, "another question", http.StatusOK, "services")

	s.register("db", "10.0.0.3", api.AgentServiceConnectProxyConfig{})
	s.get("/v1/status", asOperator, held).expect(t, "after a change", http.StatusOK, "db-proxy")
}
