package main

import (
	"io"
	"strings"
	"testing"
)

// refusalOf returns why the flags give no bootstrap.
func refusalOf(t *testing.T, f bootstrapFlags) string {
	t.Helper()
	f.server = defaultListen
	_, err := f.bootstrap(io.Discard)
	if err == nil {
		t.Fatalf("--set %q is taken", f.settings)
	}
	return err.Error()
}

func TestABootstrapErrorDoesNotSayThatTheMistakeIsIgnored(t *testing.T) {
	for setting, want := range map[string]string{
		"retries=many":               `"many" is not a whole number from 0 to 100; set it to`,
		"hash_header=x-user":         "the balancer does not hash; set load_balancer",
		"a.service.consul:retries=1": "is not the name of a service; set name",
		"a:routes=https://a.test":    "routes look at neither; write HOST",
	} {
		got := refusalOf(t, bootstrapFlags{settings: []string{setting}})
		if !strings.Contains(got, want) || strings.Contains(got, "ignored") {
			t.Errorf("--set %s: got %q, want %q in it", setting, got, want)
		}
	}
}

func TestADotInPlaceOfTheColonGetsAHint(t *testing.T) {
	for setting, want := range map[string]string{
		"shop.retries=3":                `did you mean "shop:retries=3"?`,
		"shop.limits.max_connections=9": `did you mean "shop:limits.max_connections=9"?`,
		"shop.v2.retries=3":             `did you mean "shop.v2:retries=3"?`,
		"shop.routes=shop.test/a":       `did you mean "shop:routes=shop.test/a"?`,
		// A colon would not cure these.
		"limit.max_connections=9": `did you mean "limits"?`,
		"limits.max_conections=9": `did you mean "max_connections"?`,
		"shop.retries":            "is not [SERVICE:]KEY=VALUE",
	} {
		if got := refusalOf(t, bootstrapFlags{settings: []string{setting}}); !strings.Contains(got, want) {
			t.Errorf("--set %s: got %q, want %q in it", setting, got, want)
		}
	}
}
