package e2e

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"go.yaml.in/yaml/v3"

	h "github.com/xds/xds/e2e/harness"
)

// A front that poses as a newer Consul also takes its config entries, in consul/api's own types. It keeps those of a newer
// kind itself. Each has a service-defaults entry in the real Consul as its carrier, which gives it real indexes and
// blocking queries. The real Consul judges all tokens.

const (
	carrierPrefix = "newer--"
	// kindAsked passes a request's kind on to the editing of its answer.
	kindAsked = "X-Kind-Asked"
)

var (
	kindsOfNewerConsul = []string{api.APIGateway, api.HTTPRoute, api.TCPRoute, api.InlineCertificate, api.FileSystemCertificate, api.JWTProvider}
	newerFields        = []string{"EnvoyExtensions", "RateLimits", "PrioritizeByLocality", "JWT"}
)

type newerKinds struct {
	// byCarrier holds the entries.
	byCarrier sync.Map
	// keyReaders holds each token that has asked for an inline-certificate.
	keyReaders sync.Map
	// unknown makes the real Consul answer for these kinds, as a leader does that has yet to be upgraded.
	unknown atomic.Bool
}

func carrierOf(kind, name string) string { return carrierPrefix + kind + "--" + name }

// put writes an entry through the front, as a format for YAML.
func (f *front) put(format string, args ...any) {
	f.t.Helper()
	var entry object
	h.Check(f.t, yaml.Unmarshal([]byte(strings.ReplaceAll(fmt.Sprintf(format, args...), "\t", " ")), &entry))
	_, err := f.client().Raw().Write("/v1/config", entry, nil, nil)
	h.Check(f.t, err)
}

func (f *front) remove(kind, name string) {
	f.t.Helper()
	_, err := f.client().ConfigEntries().Delete(kind, name, nil)
	h.Check(f.t, err)
}

func (f *front) client() *api.Client {
	client, err := api.NewClient(&api.Config{Address: f.address, Token: f.Token})
	h.Check(f.t, err)
	return client
}

// answerAsNewer answers a request about config entries, or else makes it one that the real Consul takes.
func (f *front) answerAsNewer(w http.ResponseWriter, r *http.Request, consul *h.Consul) (answered bool) {
	rest, isConfig := strings.CutPrefix(r.URL.Path, "/v1/config")
	if !isConfig {
		return false
	}
	kind, name, _ := strings.Cut(strings.TrimPrefix(rest, "/"), "/")
	var entry object
	if r.Method == http.MethodPut {
		var err error
		if entry, err = inTypesOfTheAPI(r.Body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return true
		}
		kind, _ = entry["Kind"].(string)
		name, _ = entry["Name"].(string)
	}
	if slices.Contains(kindsOfNewerConsul, kind) {
		return !f.newerKinds.unknown.Load() && f.newerKinds.answer(w, r, consul, kind, name, entry)
	}
	if entry != nil {
		f.newer.Store(kind+"/"+name, entry)
		plain := withoutNewerFields(entry).(object)
		// The random value makes it a change, even if the plain part is the same as before.
		plain["Meta"] = object{"nonce": rand.Text()}
		body, _ := json.Marshal(plain) // it was just decoded
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	return false
}

// inTypesOfTheAPI returns the JSON that consul/api gives an entry. A route is accepted unless its Status says otherwise.
func inTypesOfTheAPI(body io.Reader) (entry object, err error) {
	text, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	typed, err := api.DecodeConfigEntryFromJSON(text)
	if err != nil {
		return nil, err
	}
	if text, err = json.Marshal(typed); err == nil {
		err = json.Unmarshal(text, &entry)
	}
	if status, hasStatus := entry["Status"].(object); hasStatus && status["Conditions"] == nil {
		status["Conditions"] = []api.Condition{{Type: "Accepted", Status: api.ConditionStatusTrue, LastTransitionTime: new(time.Now())}}
	}
	return entry, err
}

func withoutNewerFields(value any) any {
	switch value := value.(type) {
	case object:
		plain := object{}
		for key, inner := range value {
			if !slices.Contains(newerFields, key) {
				plain[key] = withoutNewerFields(inner)
			}
		}
		return plain
	case []any:
		plain := make([]any, len(value))
		for i, item := range value {
			plain[i] = withoutNewerFields(item)
		}
		return plain
	}
	return value
}

func (k *newerKinds) answer(w http.ResponseWriter, r *http.Request, consul *h.Consul, kind, name string, entry object) (answered bool) {
	token, access := r.Header.Get("X-Consul-Token"), "write"
	if r.Method == http.MethodGet {
		access = "read"
		if kind == api.InlineCertificate {
			k.keyReaders.Store(token, true)
		}
	}
	allowed, err := mayUseMesh(consul, token, access)
	allowed = allowed || access == "read" && kind == api.APIGateway
	carrier := carrierOf(kind, name)
	switch {
	case err != nil:
	case name == "":
		// A kind that the token may not read is listed as empty.
		r.Header.Set(kindAsked, map[bool]string{true: kind, false: "hidden"}[allowed])
		r.URL.Path = "/v1/config/" + api.ServiceDefaults
		return false
	case !allowed:
		http.Error(w, "Permission denied", http.StatusForbidden)
	case r.Method == http.MethodPut:
		k.byCarrier.Store(carrier, entry)
		_, _, err = consul.Client.ConfigEntries().Set(&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: carrier, Meta: map[string]string{"nonce": rand.Text()}}, nil)
		fmt.Fprint(w, err == nil)
	case r.Method == http.MethodDelete:
		_, err = consul.Client.ConfigEntries().Delete(api.ServiceDefaults, carrier, nil)
		k.byCarrier.Delete(carrier)
		fmt.Fprint(w, err == nil)
	default:
		stored, exists := k.byCarrier.Load(carrier)
		w.Header().Set("X-Consul-LastContact", "0")
		if !exists {
			http.Error(w, fmt.Sprintf("Config entry not found for %q / %q", kind, name), http.StatusNotFound)
		} else {
			err = json.NewEncoder(w).Encode(stored)
		}
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
	return true
}

func mayUseMesh(consul *h.Consul, token, access string) (bool, error) {
	if consul.Token == "" {
		return true, nil
	}
	reply := h.Request{
		Address: consul.HTTP, Method: http.MethodPost, Path: "/v1/internal/acl/authorize",
		Headers: []string{"X-Consul-Token: " + token}, Body: fmt.Sprintf(`[{"Resource": "mesh", "Access": %q}]`, access),
	}.Do()
	var answers []struct{ Allow bool }
	err := cmp.Or(reply.Is(http.StatusOK), json.Unmarshal([]byte(reply.Body), &answers))
	return err == nil && answers[0].Allow, err
}

// inPlaceOfCarriers returns the entries of a newer kind that a list carries, or with no kind the list without carriers.
func (k *newerKinds) inPlaceOfCarriers(kind string, listed []object) []object {
	shown := []object{}
	for _, entry := range listed {
		name, _ := entry["Name"].(string)
		if kind == "" && !strings.HasPrefix(name, carrierPrefix) {
			shown = append(shown, entry)
		} else if stored, ok := k.byCarrier.Load(name); ok && stored.(object)["Kind"] == kind {
			carried := maps.Clone(stored.(object))
			carried["ModifyIndex"] = entry["ModifyIndex"]
			shown = append(shown, carried)
		}
	}
	return shown
}

// addLocalities turns an instance's meta key "locality", such as east/a, into the field that the real Consul lacks.
func addLocalities(instances *[]object) {
	for _, instance := range *instances {
		service := instance["Service"].(object)
		meta, _ := service["Meta"].(object)
		if text, ok := meta["locality"].(string); ok {
			region, zone, _ := strings.Cut(text, "/")
			service["Locality"] = api.Locality{Region: region, Zone: zone}
		}
	}
}
