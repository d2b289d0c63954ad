package translate

import (
	"strings"
	"testing"
)

func TestSafeFormat(t *testing.T) {
	for _, c := range []struct{ text, safe, unknown string }{
		{"100%", "100%%", ""},
		{"100%%", "100%%", ""},
		{"a%20b%2Fc", "a%%20b%%2Fc", ""},
		{"%HOSTNAME% %REQ(:PATH):10% %START_TIME(%s)%", "%HOSTNAME% %REQ(:PATH):10% %START_TIME(%s)%", ""},
		{"5% of %PROTOCOL%", "5%% of %PROTOCOL%", ""},
		{"%NOPE% %REQ% %REQ()%", "%%NOPE%% %%REQ%% %%REQ()%%", "%NOPE% %REQ% %REQ()%"},
	} {
		if safe, unknown := safeFormat(c.text); safe != c.safe || strings.Join(unknown, " ") != c.unknown {
			t.Errorf("%q: got %q and unknown %q", c.text, safe, unknown)
		}
	}
}
