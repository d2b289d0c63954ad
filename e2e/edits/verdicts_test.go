package edits

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/internal/edit"
)

// Each line of a file in testdata is a step, and builds on those before it. One that Consul takes starts with "ok", and
// any other with a part of our reason and " <- ".
func TestVerdictsAreConsuls(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	h.Check(t, err)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			r := startRig(t)
			text, err := os.ReadFile(file)
			h.Check(t, err)
			for line := range strings.Lines(string(text)) {
				line = strings.TrimSpace(line)
				if taken, ok := strings.CutPrefix(line, "ok "); ok {
					r.expectTaken(step(taken))
				} else if reason, refused, ok := strings.Cut(line, " <- "); ok {
					r.expectRefused(step(refused), reason)
				} else if line != "" && !strings.HasPrefix(line, "#") {
					t.Fatalf("cannot read %q", line)
				}
			}
		})
	}
}

func (r *rig) expectTaken(s step) {
	if refusal := refusalOf(edit.Apply(context.Background(), r.entries(), requestOf(s))); refusal != "" {
		r.t.Errorf("%s\nwe refuse it: %s", s, refusal)
	}
	if err := r.run(s); err != nil {
		r.t.Errorf("%s\nConsul refuses it: %v", s, err)
		return
	}
	if s.isService() {
		return
	}
	again, err := edit.Apply(context.Background(), r.entries(), requestOf(s))
	if err == nil && again.Edits[0].Effect != edit.Unchanged {
		r.t.Errorf("%s\nonce Consul has it, its effect is %s", s, again.Edits[0].Effect)
	}
}

func (r *rig) expectRefused(s step, reason string) {
	if refusal := refusalOf(edit.Apply(context.Background(), r.entries(), requestOf(s))); !strings.Contains(refusal, reason) {
		r.t.Errorf("%s\nour refusal is %q, want %q", s, refusal, reason)
	}
	if r.run(s) == nil {
		r.t.Errorf("%s\nConsul takes it", s)
	}
}
