package catalog

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// inProcess calls a handler with no network in between, so that a test can run on synctest's clock.
type inProcess struct{ handler http.Handler }

func (p inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	p.handler.ServeHTTP(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}

func inProcessConfig(consul http.Handler) *api.Config {
	return &api.Config{HttpClient: &http.Client{Transport: inProcess{consul}}}
}

func TestAKindIsAskedForOnlyIfAServerMayHaveIt(t *testing.T) {
	since15 := []string{api.APIGateway, api.HTTPRoute, api.TCPRoute, api.FileSystemCertificate, api.JWTProvider}
	for name, c := range map[string]struct {
		versions []string
		skipped  []string
	}{
		"new enough for all":    {[]string{"1.19.0"}, nil},
		"a later major version": {[]string{"2.0.1"}, nil},
		"one upgraded server":   {[]string{"1.9.17", "1.19.0", "1.9.17"}, nil},
		"an unknown version":    {[]string{"1.9.17", ""}, nil},
		"too old for gateways":  {[]string{"1.14.5"}, since15},
		"too old for mesh":      {[]string{"1.9.17", "1.8.0"}, append([]string{api.MeshConfig, api.ExportedServices}, since15...)},
		"too old for intentions, which are still asked for": {
			[]string{"1.7.0"}, append([]string{api.MeshConfig, api.IngressGateway, api.TerminatingGateway, api.ExportedServices}, since15...),
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				consul := &quietConsul{self: "{}"}
				consul.setVersions(c.versions...)
				_, stop := startMirror(t, inProcessConfig(consul))
				defer stop()
				synctest.Wait()
				for _, kind := range state.EntryKinds() {
					want := !slices.Contains(c.skipped, kind.Name)
					if consul.wasAskedFor(kind.Name) != want {
						t.Errorf("%s should be asked for: %t", kind.Name, want)
					}
				}
			})
		})
	}
}

func TestTheKindsFollowTheServersVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		consul := &quietConsul{}
		consul.setVersions("1.9.17")
		store, stop := startMirror(t, inProcessConfig(consul))
		defer stop()
		for _, step := range []struct {
			version  string
			wantMesh bool
		}{
			{"1.9.17", false},
			{"1.10.0", true},
			{"1.9.17", false},
		} {
			consul.setVersions(step.version)
			time.Sleep(globalWait + time.Second)
			stored := len(store.View().Reader().Entries(api.MeshConfig)) > 0

			// The stub never ends a blocking query, so each one that is running times out and is sent again.
			consul.setVersions(step.version)
			time.Sleep(2 * (globalWait + requestTimeout))
			watched := consul.wasAskedFor(api.MeshConfig)
			if stored != step.wantMesh || watched != step.wantMesh {
				t.Errorf("on Consul %s the mesh entry is stored: %t, and watched: %t", step.version, stored, watched)
			}
			if !consul.wasAskedFor(api.ServiceIntentions) {
				t.Errorf("on Consul %s the intentions are not watched", step.version)
			}
		}
	})
}
