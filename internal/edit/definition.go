package edit

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

// serviceKinds are those of proxies and gateways.
var serviceKinds = []string{
	string(api.ServiceKindConnectProxy),
	string(api.ServiceKindMeshGateway),
	string(api.ServiceKindIngressGateway),
	string(api.ServiceKindTerminatingGateway),
	string(api.ServiceKindAPIGateway),
}

// definition is a service as a file describes it. Files have a few more keys than the api module's type.
type definition struct {
	api.AgentServiceRegistration
	Token   string
	Weights struct{ Passing, Warning *int }
	Check   *check
	Checks  []*check
	Connect struct {
		Native         bool
		SidecarService *definition
	}
}

type check struct {
	api.AgentServiceCheck
	ID               string
	ServiceID        string
	Token            string
	OSService        string
	OutputMaxSize    int
	DisableRedirects bool
}

// checks leaves out the empty ones, as the HTTP API does.
func (def *definition) checks() []*check {
	return slices.DeleteFunc(append([]*check{def.Check}, def.Checks...), func(c *check) bool {
		return c == nil || reflect.ValueOf(*c).IsZero()
	})
}

// isAPIRegistration reports whether a file is a body for /v1/agent/service/register. A gateway's Kind is also that of a
// config entry, so the other keys decide.
func isAPIRegistration(root *node, kind *member) bool {
	if kind != nil && kind.value.text != "" && !slices.Contains(serviceKinds, strings.ToLower(kind.value.text)) {
		return false
	}
	return root.find("Name") != nil &&
		root.find("Listeners", "Services") == nil &&
		root.find("ID", "Port", "Address", "Tags", "Connect", "Proxy", "Check", "Checks") != nil
}

// readServiceFile reads an agent's config file, of which consul services register takes only the services.
func (d *decoder) readServiceFile(root *node) (writes []*write) {
	d.snakeCase = true
	hasService := false
	for _, m := range root.members {
		key := foldKey(m.key)
		if key != "service" && key != "services" {
			d.note(m.line, "%s is outside any service, so it is not registered", shownKey(m.key))
			continue
		}
		for _, block := range m.value.asList() {
			if key == "service" && hasService {
				d.fail(block.line, `Consul takes only one "service" in a file; call each of them "services"`)
			}
			hasService = hasService || key == "service"
			writes = append(writes, d.readService(block)...)
		}
	}
	if len(writes) == 0 {
		d.fail(root.members[0].line, "the file has no service")
		return nil
	}
	last := writes[len(writes)-1]
	last.Notes = append(last.Notes, d.notes...)
	return writes
}

func (d *decoder) readService(block *node) []*write {
	def := &definition{}
	mistakes := len(d.mistakes)
	d.decode(member{line: block.line, key: "service", value: block}, reflect.ValueOf(def))
	if def.Name == "" && len(d.mistakes) == mistakes {
		d.fail(block.line, "this service has no name")
	}
	def.ID = cmp.Or(def.ID, def.Name)
	w := d.newWrite(kindService, def.ID, block.line)
	w.service = def
	if def.Kind != "" && !slices.Contains(serviceKinds, string(def.Kind)) {
		w.note("Consul ignores the unknown kind %s%s", shownKey(string(def.Kind)), didYouMean(string(def.Kind), serviceKinds))
		def.Kind = api.ServiceKindTypical
	}
	return []*write{w}
}
