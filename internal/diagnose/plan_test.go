package diagnose_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/edit"
	"github.com/xds/xds/internal/state"
)

func (w *world) renderPlan(edits []string) (text string, err error) {
	var question diagnose.PlanQuestion
	for _, part := range edits {
		if name, isDelete := strings.CutPrefix(part, "delete "); isDelete {
			question.Deletes = append(question.Deletes, name)
		} else {
			question.Files = append(question.Files, edit.File{Name: "edit.hcl", Text: part})
		}
	}
	plan, err := w.Plan(w.ctx, question)
	for _, e := range plan.Edits {
		if e.Refusal != "" {
			text += "refused: " + e.Refusal + "\n"
		}
	}
	for _, call := range plan.Calls {
		text += fmt.Sprintf("%s %s > %s [%s] mapped=%t: %s\n",
			call.Change, call.Source, call.Destination, call.Request, call.Mapped, call.Reason)
	}
	for _, shift := range plan.Shifts {
		text += fmt.Sprintln("shift", shift)
	}
	for _, finding := range plan.NewProblems {
		text += fmt.Sprintln("new", finding.Code, finding.Subject, finding.For)
	}
	for _, finding := range plan.SolvedProblems {
		text += fmt.Sprintln("solved", finding.Code, finding.Subject)
	}
	for _, proxy := range plan.Proxies {
		text += fmt.Sprintf("%s (%s):", proxy.Name, proxy.State)
		for _, change := range proxy.Changes {
			name, _, _ := strings.Cut(change.Name, ".default.")
			text += fmt.Sprintf(" %s %s %s;", change.Type, name, change.Change)
		}
		text += "\n"
		for _, drain := range proxy.Drains {
			text += "  " + drain + "\n"
		}
	}
	return text + renderSteps(plan.Notes) + renderResult(plan.Result), err
}

func TestADenyPassesAPlanThatIsUnderWay(t *testing.T) {
	w := newWorld(t, `{Sidecars: {web: {Calls: [api]}, api: {}}, Absent: [api-proxy, web-proxy]}`)
	deny := w.denier("api")
	// Nothing fetches another datacenter here, so the plan goes on until this test answers for it.
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	planned := make(chan diagnose.Plan)
	go func() {
		plan, _ := w.Plan(ctx, planOf(`Kind = "service-resolver", Name = "api", Redirect { Datacenter = "dc2" }`))
		planned <- plan
	}()
	var wanted map[state.Key]int
	for ; len(wanted) == 0 && w.ctx.Err() == nil; time.Sleep(time.Millisecond) {
		wanted = w.Store.WantedLookups()
	}
	deny("web")
	for key := range wanted {
		if key.Topic() == state.TopicSite {
			state.SetLookup(w.Store, key, state.Lookup[state.Site]{Answered: true})
		} else {
			state.SetLookup(w.Store, key, state.Lookup[[]*api.ServiceEntry]{Answered: true})
		}
	}
	// Only a plan that was still waiting has seen the deny.
	plan := <-planned
	if len(plan.Calls) != 0 || len(plan.Edits) != 1 {
		t.Errorf("the plan ended before the deny had arrived: %+v", plan)
	}
	if left := w.Store.WantedLookups(); len(left) > 0 {
		t.Errorf("the plan has left lookups behind: %v", left)
	}
}

func TestDiffsShowCallersThatStayAndChangeNoOtherPartOfAPlan(t *testing.T) {
	w := newWorld(t, `{Sidecars: {web: {Calls: [api]}, api: {}}}`)
	w.Store.SetIntentions(api.ServiceIntentions, []api.ConfigEntry{&api.ServiceIntentionsConfigEntry{
		Kind:    api.ServiceIntentions,
		Name:    "api",
		Sources: []*api.SourceIntention{{Name: "intruder", Action: api.IntentionActionDeny}, {Name: "*", Action: api.IntentionActionAllow}},
	}}, false)
	question := planOf(`Kind = "service-defaults", Name = "api", Protocol = "http"`)
	plain, err := w.Plan(w.ctx, question)
	check(t, err)
	question.Diff = true
	withDiffs, err := w.Plan(w.ctx, question)
	check(t, err)
	if text := strings.Join(withDiffs.Diffs, ""); !strings.Contains(text, "/svc/intruder") {
		t.Errorf("the diffs lack a caller:\n%s", text)
	}
	changesOf := func(plan diagnose.Plan) (changes []string) {
		for _, proxy := range plan.Proxies {
			for _, change := range proxy.Changes {
				changes = append(changes, fmt.Sprint(proxy.ID, change.Type, change.Name, change.Change, proxy.Drains))
			}
		}
		return changes
	}
	if got, want := changesOf(plain), changesOf(withDiffs); !slices.Equal(got, want) {
		t.Errorf("the changes are %q, but with diffs %q", got, want)
	}
}

func TestAPlanOfSplittersThatMultiplyEnds(t *testing.T) {
	w := newWorld(t, `{HTTP: true, Sidecars: {web: {Calls: [a0]}}}`)
	var edits []string
	for layer := range 60 {
		for _, name := range []string{"a", "b"} {
			const splitter = `Kind = "service-splitter", Name = "%s%d", Splits = [{ Weight = 50, Service = "a%d" }, { Weight = 50, Service = "b%[3]d" }]`
			edits = append(edits, fmt.Sprintf(splitter, name, layer, layer+1))
		}
	}
	text, err := w.renderPlan(edits)
	check(t, err)
	if !strings.Contains(text, `new bad_chain service-splitter "a0"`) {
		t.Errorf("the plan is:\n%s", text)
	}
}

func TestAPlanOfALargeMeshMissesNoCaller(t *testing.T) {
	w := largeWorld(t, true)
	plan, err := w.Plan(w.ctx, planOf(`Kind = "service-intentions", Name = "s-999", Sources = [{ Name = "*", Action = "deny" }]`))
	check(t, err)
	// Its name sorts last, far beyond the sample of each proxy's implicit upstreams.
	undeclared := 0
	for _, call := range plan.Calls {
		if call.Destination != "s-999" || call.Change != diagnose.Stops {
			t.Errorf("the plan has %+v", call)
		}
		if !call.Mapped {
			undeclared++
		}
	}
	if want := largeServices/10 - 1; undeclared != want || len(plan.Notes) > 0 {
		t.Errorf("%d transparent callers stop, want %d; the notes are %v", undeclared, want, plan.Notes)
	}
}
