package manual

import "testing"

func TestAnOutputMustHaveEachShownLine(t *testing.T) {
	sections := Parse("# Top\n## 2. Ask `xds`, now\n```console\n$ call\nok   Envoy 1.40.2 at ...\n...\n200 OK\n```\n")
	if got := sections[2].Anchor; got != "2-ask-xds-now" {
		t.Errorf("the anchor is %q", got)
	}
	exchange := sections[2].Blocks[0].Exchanges()[0]
	for output, want := range map[string]string{
		"more\nok Envoy 1.36.4 at /bin/envoy\n200 OK\r\n": "",
		"ok Envoy 1.36.4 at /bin/envoy\n503 OK\n":         "200 OK",
		"not ok Envoy 1.40.2 at /bin/envoy\n200 OK\n":     "ok   Envoy 1.40.2 at ...",
	} {
		if got := exchange.Missing(output); got != want {
			t.Errorf("%q lacks %q, want %q", output, got, want)
		}
	}
}
