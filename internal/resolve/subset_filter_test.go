package resolve

import (
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
)

func filteredInstance() *api.ServiceEntry {
	return &api.ServiceEntry{
		Node:    &api.Node{Node: "node-1", Meta: map[string]string{"zone": "a"}},
		Service: &api.AgentService{Service: "api", Port: 80, Tags: []string{"blue", "v1.2"}, Meta: map[string]string{"version": "1", "a-b": "/c"}},
		Checks:  api.HealthChecks{{Status: "passing"}, {Status: "warning"}},
	}
}

func TestFilter(t *testing.T) {
	for text, want := range map[string]bool{
		` `:                           true,
		`Service.Meta.version == 1`:   true,
		`Service.Meta.version == "2"`: false,
		`Service.Meta["a-b"] == "/c"`: true,
		`Service.Meta["a-b"] == "c" or "/no" in Service.Meta["a-b"]`:       false,
		`Service.Tags contains blue`:                                       true,
		`Service.Meta.absent == ""`:                                        false,
		`Service.Meta.absent != x`:                                         true,
		`Service.Meta.absent is empty`:                                     true,
		`Service.Meta.absent is not empty`:                                 false,
		`version in Service.Meta`:                                          true,
		`"v1.2" in Service.Tags`:                                           true,
		`blu in Service.Tags`:                                              false,
		`Blue in Service.Tags`:                                             false,
		`Service.Tags not contains green`:                                  true,
		`Service.Tags is empty`:                                            false,
		`ode in Node.Node`:                                                 true,
		`Node.Node matches "^node-[0-9]$"`:                                 true,
		`Node.Node not matches "^node"`:                                    false,
		`Service.Port == 80`:                                               true,
		`Service.Connect.Native == false`:                                  true,
		`Checks.Status == warning`:                                         true,
		`Checks.Status != passing`:                                         true,
		`not Checks.Status == passing`:                                     false,
		`Node.Meta.zone == a and x in Node.Node`:                           false,
		`Node.Meta.zone == a or Service.Port == 1 and Service.Port == 2`:   true,
		`(Node.Meta.zone == a or Service.Port == 1) and Service.Port == 2`: false,
	} {
		if f, err := parseFilter(text); err != nil || f(filteredInstance()) != want {
			t.Errorf("%s: want %t, got the opposite or the error %v", text, want, err)
		}
	}
}

func TestAnInvalidFilterSelectsNothing(t *testing.T) {
	for _, text := range []string{
		`Service.Port =`, `not Service.Nope == 1`, `Service.Port == 80 or Service.Port.X == 1`, `Node.Node not matches "("`,
		`any Service.Tags as t { t == blue }`, strings.Repeat("(", 40) + "Service.Port == 80" + strings.Repeat(")", 40),
	} {
		if f, err := parseFilter(text); err == nil || f(filteredInstance()) {
			t.Errorf("%s was accepted", text)
		}
	}
}
