package netns

import (
	"reflect"
	"strings"
	"testing"
)

func TestRulesCountOnlyIfOutboundConnectionsReachThem(t *testing.T) {
	const saved = `*filter
-A OUTPUT -m owner --uid-owner 5 -j RETURN
*nat
-A OUTPUT -d 10.0.0.1/32 -p tcp -m tcp --dport 53 -j REDIRECT --to-ports 8600
-A OUTPUT -p tcp -j OUT
-A IN -p tcp -j REDIRECT --to-ports 21000
-A OUT -m owner --uid-owner 7 -j RETURN
-A OUT -m owner ! --uid-owner 8 -j RETURN
-A OUT -m owner --uid-owner 101 -j RETURN
-A OUT -d 127.0.0.1/32 -j RETURN
-A OUT -j AWAY
-A OUT -m owner --uid-owner 9 -j RETURN
-A AWAY -p tcp -j REDIRECT --to-ports 15001
`
	for text, want := range map[string]Redirect{
		saved: {Port: 15001, ExemptUIDs: []uint64{7, 101}, DNSPorts: []uint16{8600}},
		strings.Replace(saved, "-p tcp -j OUT", "-j LOG", 1): {DNSPorts: []uint16{8600}},
		"": {},
	} {
		got := parseIPTables(text)
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v, for:\n%s", got, want, text)
		}
	}
}
