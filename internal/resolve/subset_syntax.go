package resolve

import (
	"strings"

	"github.com/hashicorp/go-bexpr/grammar"
)

// IsMalformedFilter reports whether Consul refuses a subset's filter. It checks the syntax, and not the selectors.
func IsMalformedFilter(text string) bool {
	if text == "" {
		return false
	}
	_, err := grammar.Parse("", []byte(keepSlashes(text)), grammar.MaxExpressions(maxFilterSteps))
	// A filter that takes too many steps may still be well formed.
	return err != nil && !strings.Contains(err.Error(), "max number of express")
}
