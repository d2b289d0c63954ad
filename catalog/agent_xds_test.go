package catalog

import "testing"

func TestOurAgentsXDSIsOnItsOwnHost(t *testing.T) {
	for address, want := range map[string]string{
		"consul.example.com":      "consul.example.com",
		"consul.example.com:8501": "consul.example.com",
		"[2001:db8::1]":           "2001:db8::1",
		"[2001:db8::1]:8500":      "2001:db8::1",
		":8500":                   "127.0.0.1",
		"/run/consul.sock":        "127.0.0.1",
	} {
		if got := agentHost(address); got != want {
			t.Errorf("%s gives %s, want %s", address, got, want)
		}
	}
}
