package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"
	"sigs.k8s.io/yaml"

	h "github.com/xds/xds/e2e/harness"
)

// front stands between xds and a real Consul. It adds to config entries the fields that only a newer Consul can store,
// poses as such a Consul, and makes faults.
type front struct {
	*h.Mesh
	t     *testing.T
	newer sync.Map
	// newerKinds holds the entries of the kinds that only a newer Consul has.
	newerKinds newerKinds
	// pose is set before xds starts.
	pose pose
	// address is the front's own.
	address string
	// chainIP is the virtual IP that a newer Consul would give to the service "alias".
	chainIP atomic.Pointer[string]
	// peerMeta, if set, replaces the names that a peer has given to each of its services.
	peerMeta atomic.Pointer[object]
	// remote counts the open requests about other datacenters.
	remote atomic.Int64
	// streamed counts the answers that came from the agent's streamed views.
	streamed atomic.Int64
	// status, if set, is the answer to every new request.
	status atomic.Int32
	// slowLeaf names a service whose leaf is never signed, and slowLeafRequests counts the requests for it.
	slowLeaf         atomic.Value
	slowLeafRequests atomic.Int64
	// refusedTokenChecks counts the questions about a token that got that status.
	refusedTokenChecks atomic.Int64
}

func newFront(t *testing.T, consul *h.Consul) *front {
	t.Helper()
	return newPosingFront(t, consul, pose{})
}

func newPosingFront(t *testing.T, consul *h.Consul, as pose, args ...string) *front {
	t.Helper()
	f := &front{t: t, pose: as}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: consul.HTTP})
	proxy.ModifyResponse, proxy.ErrorLog = f.amend, log.New(io.Discard, "", 0)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := f.status.Load(); status != 0 {
			if r.URL.Path == "/v1/acl/token/self" {
				f.refusedTokenChecks.Add(1)
			}
			http.Error(w, "a fault", int(status))
			return
		}
		if name, ok := f.slowLeaf.Load().(string); ok && r.URL.Path == "/v1/agent/connect/ca/leaf/"+name {
			f.slowLeafRequests.Add(1)
			<-r.Context().Done()
			return
		}
		if ip := f.chainIP.Load(); ip != nil && r.URL.Path == "/v1/discovery-chain/alias" {
			fmt.Fprintf(w, `{"Chain": {"AutoVirtualIPs": [%q]}}`, *ip)
			return
		}
		if r.URL.Path == f.pose.forbidden {
			http.Error(w, "not on the list", http.StatusForbidden)
			return
		}
		if f.pose.version != "" && f.answerAsNewer(w, r, consul) {
			return
		}
		if f.pose.enterprise && answerAsEnterprise(w, r) {
			return
		}
		if r.URL.Query().Has("dc") {
			f.remote.Add(1)
			defer f.remote.Add(-1)
		}
		f.pose.amendRequest(r)
		r.Header.Del("Accept-Encoding")
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	f.address = server.URL
	f.Mesh = consul.WithXDS(binary, append(args, "--consul-addr", server.URL)...)
	return f
}

func startFront(t *testing.T, options h.ConsulOptions) *front {
	t.Helper()
	need(t)
	t.Parallel()
	return newFront(t, h.StartConsul(t, options))
}

// writeNewer stores a plain entry in Consul, and shows xds the newer one in its place.
func (f *front) writeNewer(plain, newer string) {
	f.t.Helper()
	var entry map[string]any
	h.Check(f.t, yaml.Unmarshal([]byte(strings.ReplaceAll(newer, "\t", " ")), &entry))
	name, _ := entry["Name"].(string)
	f.newer.Store(entry["Kind"].(string)+"/"+name, entry)
	if name != "" {
		plain = "Name: " + name + ", " + plain
	}
	// The random value makes it a change, even if the plain part is the same as before.
	f.Write(`{Kind: %s, Meta: {nonce: "n%s"}, %s}`, entry["Kind"], rand.Text(), plain)
}

func (f *front) amend(response *http.Response) error {
	if response.Header.Get("X-Consul-Query-Backend") == api.QueryBackendStreaming {
		f.streamed.Add(1)
	}
	switch asked := response.Request.URL.Path; {
	case response.StatusCode != http.StatusOK:
		return nil
	case path.Dir(asked) == "/v1/config":
		return editBody(response, func(entries *[]object) { f.amendEntries(response.Request, entries) })
	case asked == "/v1/health/service/consul":
		return editBody(response, f.pose.amendServers)
	case asked == "/v1/catalog/service/consul":
		return editBody(response, f.pose.amendCatalogServers)
	case path.Dir(asked) == "/v1/health/service" && f.pose.version != "":
		return editBody(response, addLocalities)
	case path.Dir(asked) == "/v1/health/connect" && response.Request.URL.Query().Has("peer"):
		return editBody(response, f.amendImport)
	case asked == "/v1/agent/self":
		return editBody(response, f.pose.amendAgent)
	}
	return nil
}

func (f *front) amendEntries(request *http.Request, entries *[]object) {
	*entries = f.newerKinds.inPlaceOfCarriers(request.Header.Get(kindAsked), *entries)
	for i, entry := range *entries {
		name, _ := entry["Name"].(string)
		if newer, ok := f.newer.Load(entry["Kind"].(string) + "/" + name); ok {
			(*entries)[i] = maps.Clone(newer.(object))
			(*entries)[i]["ModifyIndex"] = entry["ModifyIndex"]
		}
	}
	if f.pose.enterprise {
		*entries = inNamespaces(request, *entries)
	}
}

func (f *front) amendImport(rows *[]object) {
	meta := f.peerMeta.Load()
	if meta == nil {
		return
	}
	for _, row := range *rows {
		row["Service"].(object)["Connect"] = object{"PeerMeta": *meta}
	}
}

type object = map[string]any

func editBody[T any](response *http.Response, edit func(*T)) error {
	defer response.Body.Close()
	var value T
	if err := json.NewDecoder(response.Body).Decode(&value); err != nil {
		return err
	}
	edit(&value)
	body, err := json.Marshal(value)
	response.Header.Del("Content-Length")
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return err
}
