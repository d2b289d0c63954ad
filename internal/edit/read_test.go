package edit

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
)

const resolverHCL = `Kind = "service-resolver"
Name = "web"
ConnectTimeout = "5s"
Subsets "v1" {
  Filter = <<EOF
Service.Meta.version == 1
EOF
  OnlyPassing = true
}
Failover = {
  "*" = { Datacenters = ["dc2"] }
}
LoadBalancer {
  Policy = "ring_hash"
  RingHashConfig { MinimumRingSize = 8 }
}
`

const resolverJSON = `{
  "kind": "service-resolver", "name": "web", "connect_timeout": 5000000000,
  "subsets": [{"v1": [{"filter": "Service.Meta.version == 1\n", "only_passing": "true"}]}],
  "failover": {"*": {"datacenters": "dc2"}},
  "load_balancer": [{"policy": "ring_hash", "ring_hash_config": {"minimum_ring_size": "8"}}],
  "Meta": null, "Hash": 7
}`

func readOne(t *testing.T, text string) *write {
	t.Helper()
	writes, mistakes := readFile(File{Name: "f", Text: text})
	if len(mistakes) > 0 || len(writes) != 1 {
		t.Fatalf("%d writes, and the mistakes %v", len(writes), mistakes)
	}
	return writes[0]
}

func TestAllSpellingsGiveOneEntry(t *testing.T) {
	want := &api.ServiceResolverConfigEntry{
		Kind:           api.ServiceResolver,
		Name:           "web",
		ConnectTimeout: 5 * time.Second,
		Subsets:        map[string]api.ServiceResolverSubset{"v1": {Filter: "Service.Meta.version == 1\n", OnlyPassing: true}},
		Failover:       map[string]api.ServiceResolverFailover{"*": {Datacenters: []string{"dc2"}}},
		LoadBalancer:   &api.LoadBalancer{Policy: "ring_hash", RingHashConfig: &api.RingHashConfig{MinimumRingSize: 8}},
	}
	for name, c := range map[string]struct{ text, note string }{
		"HCL":           {resolverHCL, ""},
		"JSON":          {resolverJSON, ""},
		"CRLF":          {strings.ReplaceAll(resolverHCL, "\n", "\r\n"), ""},
		"key's case":    {strings.Replace(resolverHCL, "ConnectTimeout", "CONNECT_TIMEOUT", 1), ""},
		"BOM":           {byteOrderMark + resolverJSON, "byte order mark"},
		"hyphens":       {strings.Replace(resolverHCL, "ConnectTimeout", "connect-timeout", 1), `line 3: "connect-timeout" is read as "ConnectTimeout"`},
		"KIND":          {strings.Replace(resolverHCL, "Kind", "KIND", 1), `"KIND" is read as "Kind"`},
		"kind's case":   {strings.Replace(resolverHCL, "service-resolver", "Service-Resolver", 1), `is read as "service-resolver"`},
		"policy's case": {strings.Replace(resolverHCL, "ring_hash", "RING_HASH", 1), `line 14: "RING_HASH" is read as "ring_hash"`},
	} {
		t.Run(name, func(t *testing.T) {
			w := readOne(t, c.text)
			if !reflect.DeepEqual(w.entry, want) {
				t.Errorf("the entry is %+v", w.entry)
			}
			if notes := strings.Join(w.Notes, "\n"); !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
				t.Errorf("the notes are %q, want %q", notes, c.note)
			}
		})
	}
}

func TestAllFormsGiveOneService(t *testing.T) {
	want := readOne(t, webService).service
	for text, note := range map[string]string{
		`{"services": [{"name": "web", "port": 80, "connect": {"sidecar_service": {"proxy": {"upstreams": [{"destination_name": "api", "local_bind_port": 9000}]}}}}]}`: "",
		`{"Name": "web", "Port": 80, "Connect": {"SidecarService": {"Proxy": {"Upstreams": [{"DestinationName": "api", "LocalBindPort": 9000}]}}}}`:                     "HTTP API",
		strings.Replace(webService, "sidecar_service", "SidecarService", 1):                                                                                             `is read as "sidecar_service"`,
		"datacenter = \"dc1\"\n" + webService: `"datacenter" is outside any service`,
	} {
		w := readOne(t, text)
		if !reflect.DeepEqual(w.service, want) {
			t.Errorf("%s\ngives %+v", text, w.service)
		}
		expectNote(t, w.Edit, note)
	}
}

// consul config read prints the api module's types, with all their fields.
func TestEveryKindIsReadAsTheAPIModuleWritesIt(t *testing.T) {
	for _, kind := range entryKinds() {
		want, err := api.MakeConfigEntry(kind, "name")
		if err != nil {
			t.Fatal(err)
		}
		fill(reflect.ValueOf(want).Elem())
		normalize(want)
		encoded, err := json.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		if got := readOne(t, string(encoded)); !sameEntry(got.entry, want) || len(got.Notes) > 0 {
			t.Errorf("%s\ngives %+v, with the notes %q", encoded, got.entry, got.Notes)
		}
	}
}

// fill gives every empty field a value.
func fill(value reflect.Value) {
	switch {
	case value.Type() == reflect.TypeFor[time.Time]():
	case value.Kind() == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fill(value.Elem())
	case value.Kind() == reflect.Struct:
		for _, field := range value.Fields() {
			fill(field)
		}
	case value.Kind() == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		fill(value.Index(0))
	case value.Kind() == reflect.Map:
		item := reflect.New(value.Type().Elem()).Elem()
		fill(item)
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(reflect.ValueOf("Key"), item)
	case value.Kind() == reflect.Bool:
		value.SetBool(true)
	case value.Kind() == reflect.String && value.IsZero(), value.Kind() == reflect.Interface:
		value.Set(reflect.ValueOf("x").Convert(value.Type()))
	case value.Kind() != reflect.String:
		value.Set(reflect.ValueOf(3).Convert(value.Type()))
	}
}

const secret = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"

var mistakes = map[string]string{
	"":                          "f1:1: the file is empty",
	"# only a comment\n":        "f1:1: the file is empty",
	"{}":                        "f1:1: the file is empty",
	"\xff\xfeK\x00":             "f1:1: the file is UTF-16",
	"K\x00i\x00":                "f1:1: the file is UTF-16",
	"Kind = \"mesh\"\n# \xe9\n": "f1:2: this line is not UTF-8",
	"# a\rKind = \"mesh\"\r":    "f1:1: the lines end in CR alone",
	`[{"Kind": "mesh"}]`:        "f1:1: the file holds a list",

	"{\n\"Kind\": \"mesh\",\n}\n":                               "f1:3: this is not valid JSON",
	"{\n\"Kind\": \"mesh\"\n":                                   "f1:2: this is not valid JSON",
	"Kind = \"mesh\"\nTLS {\n\n":                                "f1:2: this is not valid HCL: this { is never closed",
	"Kind = \"mesh\"\n\n}":                                      "f1:3: this is not valid HCL: this } closes nothing",
	"\nKind = mesh":                                             "f1:2: this is not valid HCL: no value follows the =",
	"Kind = \"mesh\"\nTLS =":                                    "f1:2: this is not valid HCL: no value follows the =",
	"\nKind = \"mesh\nx = 1\n":                                  "f1:2: this is not valid HCL: literal not terminated",
	"\nKind: \"mesh\"":                                          "f1:2: this is not valid HCL: illegal char",
	"\nx = [1 2]\ny = 1":                                        "f1:2: this is not valid HCL: expected",
	"\n\nx = 99999999999999999999":                              "f1:3: this is not valid HCL: a number or a string",
	"x = " + strings.Repeat("[", 1<<20):                         "f1:1: blocks and lists are nested",
	strings.Repeat("x ", 1<<20) + "{}":                          "f1:1: blocks and lists are nested",
	strings.Repeat(`{"x":`, 99) + "1" + strings.Repeat("}", 99): "f1:1: blocks and lists are nested",

	"\nKnid = \"mesh\"":                      `f1:2: the file has neither the Kind of a config entry nor a service block, but has "Knid"; did you mean "Kind"?`,
	"Name = \"in\"\nServices {}":             "f1:1: the file has neither the Kind",
	"\nKind = \"service-ruoter\"":            `f1:2: "service-ruoter" is not a kind of config entry; did you mean "service-router"?`,
	"\nKind = \"service-router\"":            "f1:2: this service-router has no Name",
	webOverTCP + "\nMeshGatway {}":           `f1:2: "MeshGatway" is not a known key here; did you mean "MeshGateway"?`,
	webOverTCP + "\nExpose {\nChecks = 7\n}": `f1:3: "Checks" must be true or false`,
	webOverTCP + "\nExpose = \"yes\"":        `f1:2: "Expose" must be one block`,
	"{\"Kind\": \"service-intentions\", \"Name\": \"a\",\n\"Sources\": [\n  {},\n  null]}": `f1:4: "Sources" must not hold a null`,
	"{\"Kind\": \"service-resolver\",\n\"Name\": \"a\",\n\n  \"ConnectTimeout\": \"5\"}":   `f1:4: "ConnectTimeout" must be a duration`,
	webRouter + "\nRoutes { Destination { NumRetries = -1 } }":                             `f1:2: "NumRetries" must be a whole number from 0 to 4294967295`,
	"\nservice { port = 80 }": "f1:2: this service has no name",
	"services = []":           "f1:1: the file has no service",
	"service {\nname = \"a\"\nconnect { sidecar {} }\n}": `f1:3: "sidecar" is not a known key here`,
	"service {\nname = \"a\"\nsocketpth = \"/a\"\n}":     `f1:3: "socketpth" is not a known key here; did you mean "socket_path"?`,

	"Kind = \"inline-certificate\"\nPrivateKey = " + secret:                      "f1:2: this is not valid HCL",
	"Kind = \"inline-certificate\"\n" + secret + "\n":                            "f1:2: this is not valid HCL",
	"Kind = \"inline-certificate\"\n" + secret + " = 1":                          "f1:2: a very long key is not a known key",
	"Kind = \"inline-certificate\"\nPrivateKey = <<EOF\n" + secret:               "f1:2: this is not valid HCL: heredoc not terminated",
	"Kind = \"inline-certificate\"\nPrivateKey = [\"" + secret + "\", \"more\"]": `f1:2: "PrivateKey" must be a string`,
}

func TestAMistakeNamesItsLine(t *testing.T) {
	for text, want := range mistakes {
		_, err := Apply(context.Background(), emptyState(""), files(text))
		if _, ok := errors.AsType[*MistakeError](err); !ok || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.80q\ngives %v\nwant  %s", text, err, want)
		} else if strings.Contains(err.Error(), secret[:8]) {
			t.Errorf("the secret is in %v", err)
		}
	}
}

func TestAllMistakesAreReported(t *testing.T) {
	request := files(webRouter, "", "\n"+strings.Replace(webRouter, "web", "WEB", 1), webOverTCP)
	request.Deletes = []string{"web", "router/web", "service-defaults/web"}
	want := `f2:1: the file is empty
cannot delete "web": give KIND/NAME, or service/ID
cannot delete "router/web": "router" is not a known kind
f3:2: service-router "WEB" is also at f1:1
f4:1: service-defaults "web" is both written and deleted`
	if _, err := Apply(context.Background(), emptyState(""), request); err == nil || err.Error() != want {
		t.Errorf("the error is\n%v\nwant\n%s", err, want)
	}
}

func FuzzApply(f *testing.F) {
	for _, seed := range []string{resolverHCL, resolverJSON, webService, webRouter, globalProtocol("grpc")} {
		f.Add(seed)
	}
	for text := range mistakes {
		f.Add(text[:min(len(text), 200)])
	}
	before := mustApply(f, emptyState("1.14.5"), files(globalProtocol("http"), webRouter, webService)).After
	f.Fuzz(func(t *testing.T, text string) {
		outcome, err := Apply(context.Background(), before, files(text))
		mistake, ok := errors.AsType[*MistakeError](err)
		switch {
		case err == nil && len(outcome.Edits) == 0:
			t.Error("there is neither an edit nor a mistake")
		case err != nil && (!ok || mistake.File != "f1" || mistake.Line < 1 || mistake.Line > 1+strings.Count(text, "\n")):
			t.Errorf("%v names no line of the file", err)
		}
	})
}
