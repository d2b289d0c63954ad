package diagnose_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xds/xds/internal/diagnose"
)

func TestStepsHaveTheWorstResult(t *testing.T) {
	for _, c := range []struct {
		results []diagnose.Result
		want    diagnose.Result
	}{
		{nil, diagnose.OK},
		{[]diagnose.Result{diagnose.OK, diagnose.Warning}, diagnose.OK},
		{[]diagnose.Result{diagnose.Warning, diagnose.Unknown, diagnose.OK}, diagnose.Unknown},
		{[]diagnose.Result{diagnose.Unknown, diagnose.Broken, diagnose.OK}, diagnose.Broken},
	} {
		var steps diagnose.Steps
		for _, result := range c.results {
			steps = append(steps, diagnose.Step{Result: result})
		}
		if got := steps.Result(); got != c.want {
			t.Errorf("%v come to %s, want %s", c.results, got, c.want)
		}
	}
}

func TestExplainTrimsWhatWasPasted(t *testing.T) {
	w := newWorld(t, `{HTTP: true, Sidecars: {web: {Calls: [api]}, api: {}}}`)
	e, err := w.Explain(w.ctx, diagnose.Call{
		Source:      " web\n",
		Destination: "\tapi ",
		Method:      " post ",
		Path:        " orders ",
		Headers:     []string{" "},
	})
	check(t, err)
	if e.Source != "web" || e.Destination != "api" || !strings.Contains(renderSteps(e.Steps), "POST /orders takes") {
		t.Errorf("got %+v", e)
	}
}

func TestAQuestionThatConsulLeavesOpenIsNoMistake(t *testing.T) {
	// Nothing fetches another datacenter here.
	w := newWorld(t, `
Sidecars: {web: {Proxy: {Upstreams: [{DestinationName: api, Datacenter: dc2, LocalBindPort: 9001}]}}}
Absent: [web-proxy]`)
	ctx, cancel := context.WithCancel(w.ctx)
	cancel()
	_, err := w.Explain(ctx, diagnose.Call{Source: "web", Destination: "api"})
	if !errors.Is(err, context.Canceled) || errors.As(err, new(*diagnose.QuestionError)) {
		t.Errorf("Explain returned %v", err)
	}
}

func TestDetailSaysWhenTheCertificateExpires(t *testing.T) {
	earliest := time.Now().Add(time.Hour).Truncate(time.Second)
	w := newWorld(t, `Sidecars: {web: {}}`)
	detail, err := w.Detail(w.ctx, diagnose.ProxyQuestion{ID: "web"})
	check(t, err)
	if got := detail.CertificateExpires; got.Before(earliest) || got.After(time.Now().Add(time.Hour)) {
		t.Errorf("a leaf of one hour expires at %s", got)
	}
}

func TestConfigHoldsWhatWasSentWithoutSecrets(t *testing.T) {
	const override = `{"name": "local_app", "connect_timeout": "7s",
		"transport_socket": {"name": "tls", "typed_config": {
		"@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
		"sni": "app.test",
		"common_tls_context": {"tls_certificates": [{
			"private_key": {"inline_string": "a user's key"},
			"password": {"inline_bytes": "aHVudGVyMg=="}}]}}}}`
	w := newWorld(t, fmt.Sprintf(`
HTTP: true
Sidecars:
  web: {Calls: [api], Proxy: {Config: {envoy_local_cluster_json: %q}}}
  api: {}`, override))
	config, err := w.Config(w.ctx, diagnose.ProxyQuestion{ID: "web"})
	check(t, err)
	types := slices.Sorted(maps.Keys(config))
	if want := []string{"clusters", "endpoints", "listeners", "routes", "secrets"}; !slices.Equal(types, want) {
		t.Errorf("the types are %v, want %v", types, want)
	}
	redactedBytes := base64.StdEncoding.EncodeToString([]byte("[redacted]"))
	for _, c := range []struct {
		kind, text string
		shown      bool
	}{
		{"listeners", `"name":"api:127.0.0.1:9001"`, true},
		{"secrets", "BEGIN CERTIFICATE", true},
		{"secrets", `"private_key":{"inline_string":"[redacted]"}`, true},
		{"secrets", "PRIVATE KEY", false},
		{"clusters", `"connect_timeout":"7s"`, true},
		{"clusters", `"sni":"app.test"`, true},
		{"clusters", `"private_key":{"inline_string":"[redacted]"}`, true},
		{"clusters", `"password":{"inline_bytes":"` + redactedBytes + `"}`, true},
		{"clusters", "a user's key", false},
		{"clusters", "aHVudGVyMg", false},
	} {
		if got := asJSON(t, config[c.kind]); strings.Contains(got, c.text) != c.shown {
			t.Errorf("%s shown is not %t in the %s: %s", c.text, c.shown, c.kind, got)
		}
	}
}

func TestConfigNeedsAProxyThatIsServed(t *testing.T) {
	w := newWorld(t, `
Sidecars: {web: {}, api: {}}
Absent: [api-proxy]
Tokens: {reader: {Reads: ["*"]}}
Envoys: {web-proxy: {Token: reader, Shows: refused}}`)
	for id, want := range map[string]string{
		"api": `this server sends nothing to "api-proxy", which is absent; see xds status api-proxy`,
		"web": `this server sends nothing to "web-proxy", which is refused; see xds status web-proxy`,
		"wbe": `there is no proxy "wbe"; did you mean "web"?`,
	} {
		_, err := w.Config(w.ctx, diagnose.ProxyQuestion{ID: id})
		if !errors.As(err, new(*diagnose.QuestionError)) || err.Error() != want {
			t.Errorf("%s: got %v, want the mistake %s", id, err, want)
		}
	}
}

func TestDoctorReportsTheStepsOfItsCaller(t *testing.T) {
	doctor := newDoctor(t, startConsul(t, &given{}))
	doctor.Add(diagnose.Step{Name: "flags", Result: diagnose.Broken, Text: "one is wrong", Fix: "correct it"})
	const want = `{"result":"broken",` +
		`"steps":[{"name":"flags","result":"broken","text":"one is wrong","fix":"correct it"}],"problems":[],` +
		`"verdict":"xds cannot work with these settings. Apply each fix above, and check again.","next":"xds doctor"}`
	if got := asJSON(t, doctor.Report()); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDoctorNeedsAProcessThatExists(t *testing.T) {
	doctor := newDoctor(t, startConsul(t, &given{}))
	if err := doctor.CheckProcess(t.Context(), math.MaxInt32, ""); err == nil {
		t.Errorf("there is no error, and the report is %+v", doctor.Report())
	}
}
