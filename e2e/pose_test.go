package e2e

import (
	"cmp"
	"net/http"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// pose is the Consul that a front claims to be. It follows Consul's documentation, since no such Consul is open source.
type pose struct {
	version string
	// defaultIntention is the agent's default_intention_policy.
	defaultIntention string
	enterprise       bool
	// forbidden is a path that the front refuses, as a proxy with a list of paths does.
	forbidden string
	// streams lets the real Consul stream health to an xds that takes it for a newer one, although it can miss a write.
	streams bool
}

const (
	// allNamespaces is the service whose intentions the front shows as Enterprise's entry for */*.
	allNamespaces = "all-namespaces"
	// namespaceAsked passes a request's namespace on to the editing of its answer.
	namespaceAsked = "X-Namespace-Asked"
)

func startPosing(t *testing.T, options h.ConsulOptions, as pose, args ...string) *front {
	t.Helper()
	need(t)
	t.Parallel()
	return newPosingFront(t, h.StartConsul(t, options), as, args...)
}

// amendRequest hides the faults of the real Consul's streamed views, which the Consul that it poses as does not have.
func (p pose) amendRequest(r *http.Request) {
	query := r.URL.Query()
	if p.version != "" && !p.streams && strings.HasPrefix(r.URL.Path, "/v1/health/service/") && query.Has("index") {
		query.Set("near", "_agent")
		r.URL.RawQuery = query.Encode()
	}
}

func (p pose) amendServers(servers *[]object) {
	if p.version == "" {
		return
	}
	for _, server := range *servers {
		server["Service"].(object)["Meta"].(object)["version"] = p.version
	}
}

func (p pose) amendCatalogServers(servers *[]object) {
	for _, server := range *servers {
		meta := server["ServiceMeta"].(object)
		meta["version"] = cmp.Or(p.version, meta["version"].(string))
	}
}

func (p pose) amendAgent(self *object) {
	if p.defaultIntention != "" {
		(*self)["DebugConfig"].(object)["DefaultIntentionPolicy"] = p.defaultIntention
	}
}

// answerAsEnterprise answers a request, or else makes it one that the community edition takes. The token belongs to an
// empty namespace, so that a read which names none finds nothing.
func answerAsEnterprise(w http.ResponseWriter, r *http.Request) (answered bool) {
	query := r.URL.Query()
	readsNamespace := strings.HasPrefix(r.URL.Path, "/v1/config/") || strings.HasPrefix(r.URL.Path, "/v1/health/")
	switch {
	case r.URL.Path == "/v1/namespaces":
		w.Header().Set("X-Consul-LastContact", "0")
		_, _ = w.Write([]byte(`[{"Name": "default"}, {"Name": "team"}]`))
		return true
	case readsNamespace && !query.Has("ns"):
		http.Error(w, "this read would be of the token's namespace", http.StatusInternalServerError)
		return true
	}
	r.Header.Set(namespaceAsked, query.Get("ns"))
	query.Del("ns")
	r.URL.RawQuery = query.Encode()
	if name, ok := strings.CutSuffix(r.URL.Path, "/*"); ok && r.Header.Get(namespaceAsked) == "*" {
		r.URL.Path, r.URL.RawPath = name+"/"+allNamespaces, ""
	}
	return false
}

// inNamespaces returns those of some entries that Enterprise would list for a request.
func inNamespaces(request *http.Request, entries []object) []object {
	listed := []object{}
	for _, entry := range entries {
		entry["Namespace"] = "default"
		if entry["Name"] == allNamespaces {
			entry["Name"], entry["Namespace"] = "*", "*"
			for _, source := range entry["Sources"].([]any) {
				if source.(object)["Name"] == "*" {
					source.(object)["Namespace"] = "*"
				}
			}
		}
		if asked := request.Header.Get(namespaceAsked); asked == "*" || asked == entry["Namespace"] {
			listed = append(listed, entry)
		}
	}
	return listed
}
