package e2e

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// layer goes between a front and Consul, for what a newer Consul does outside config entries. Any field may be nil.
type layer struct {
	// answer may take a request in Consul's place.
	answer func(http.ResponseWriter, *http.Request) (answered bool)
	// instance, chain and agent edit a registration in a health answer, a discovery chain, and the agent's DebugConfig.
	instance, chain, agent func(object)
}

// over returns Consul with the layer's address for its own. Its Client still goes around the layer.
func (l layer) over(t *testing.T, consul *h.Consul) *h.Consul {
	t.Helper()
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: consul.HTTP})
	proxy.ModifyResponse, proxy.ErrorLog = l.amend, log.New(io.Discard, "", 0)
	ip, _, _ := net.SplitHostPort(consul.HTTP)
	server := &httptest.Server{Listener: local.Listen(t, net.JoinHostPort(ip, "0")), Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if l.answer == nil || !l.answer(w, r) {
				r.Header.Del("Accept-Encoding")
				proxy.ServeHTTP(w, r)
			}
		}),
	}}
	server.Start()
	t.Cleanup(server.Close)
	layered := *consul
	layered.HTTP = server.Listener.Addr().String()
	return &layered
}

func (l layer) amend(response *http.Response) error {
	switch asked := response.Request.URL.Path; {
	case response.StatusCode != http.StatusOK:
	case l.instance != nil && strings.HasPrefix(asked, "/v1/health/service/"):
		return editBody(response, func(entries *[]object) {
			for _, entry := range *entries {
				l.instance(entry["Service"].(object))
			}
		})
	case l.chain != nil && strings.HasPrefix(asked, "/v1/discovery-chain/"):
		return editBody(response, func(answer *object) { l.chain((*answer)["Chain"].(object)) })
	case l.agent != nil && asked == "/v1/agent/self":
		return editBody(response, func(self *object) { l.agent((*self)["DebugConfig"].(object)) })
	}
	return nil
}
