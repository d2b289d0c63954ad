package catalog

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/hashicorp/consul/api"
)

func TestTheMirrorAsksForNoCompression(t *testing.T) {
	consul := &quietConsul{self: "{}"}
	consul.setVersions("1.14.5")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if encoding := r.Header.Get("Accept-Encoding"); encoding != "" {
			t.Errorf("%s accepts %s", r.URL.Path, encoding)
		}
		consul.ServeHTTP(w, r)
	}))
	defer server.Close()
	_, stop := startMirror(t, &api.Config{Address: server.URL})
	stop()
}
