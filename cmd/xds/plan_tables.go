package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/edit"
	"github.com/xds/xds/internal/mesh"
)

// maxPlanRows is how much of a list is printed without --all.
const maxPlanRows = 30

// planPrinter prints the answer of xds plan.
type planPrinter struct {
	*printer
	all bool
}

func (p planPrinter) plan(plan diagnose.Plan) {
	p.edits(plan.Edits)
	p.calls(plan.Calls)
	p.shifts(plan.Shifts)
	p.problems("Problems that would appear:", plan.NewProblems)
	p.solved(plan.SolvedProblems)
	p.proxyChanges(plan.Proxies)
	p.diffs(plan)
	if len(plan.Notes) > 0 {
		p.blank()
		p.steps(plan.Notes)
	}
	p.blank()
	p.line(plan.Result, "%s Nothing was written.", plan.Summary)
}

// list prints a heading and the rows of the first items, and counts the rest. It prints nothing for no items.
func list[T any](p planPrinter, heading row, items []T, rowsOf func(T) []row) {
	if len(items) == 0 {
		return
	}
	shown := len(items)
	if !p.all {
		shown = min(shown, maxPlanRows)
	}
	rows := []row{heading}
	for _, item := range items[:shown] {
		rows = append(rows, rowsOf(item)...)
	}
	if p.Len() > 0 {
		p.blank()
	}
	p.table(rows...)
	if shown < len(items) {
		p.line(uncoloured, "and %d more, which --all shows", len(items)-shown)
	}
}

func (p planPrinter) edits(edits []edit.Edit) {
	isQuiet := func(e edit.Edit) bool { return e.Effect == edit.Unchanged && len(e.Notes) == 0 }
	listed := edits
	if len(edits) > maxPlanRows && !p.all {
		listed = slices.DeleteFunc(slices.Clone(edits), isQuiet)
		p.line(uncoloured, "%d of %d edits change nothing.", len(edits)-len(listed), len(edits))
	}
	// All are printed, since their order is the one in which to write them.
	p.all = true
	list(p, newRow(uncoloured, "EDIT", "OF", "FROM"), listed, func(e edit.Edit) []row {
		result, from := uncoloured, "--delete"
		if e.Effect == edit.Refused {
			result = diagnose.Broken
		}
		if e.File != "" {
			from = fmt.Sprintf("%s:%d", e.File, e.Line)
		}
		return []row{newRow(result, string(e.Effect), e.Kind+"/"+e.Name, from)}
	})
	var remarks []row
	for _, e := range edits {
		if e.Refusal != "" {
			text := fmt.Sprintf("Consul would refuse %s/%s: %s", e.Kind, e.Name, e.Refusal)
			remarks = append(remarks, newRow(diagnose.Broken, text))
		}
		for _, note := range e.Notes {
			remarks = append(remarks, newRow(diagnose.Warning, fmt.Sprintf("%s/%s: %s", e.Kind, e.Name, note)))
		}
	}
	if len(remarks) > 0 {
		p.blank()
		p.table(remarks...)
	}
}

func (p planPrinter) calls(calls []diagnose.CallChange) {
	list(p, newRow(uncoloured, "CALL", "FROM", "TO", "WHY"), calls, func(call diagnose.CallChange) []row {
		result, change, reason := diagnose.Warning, strings.ReplaceAll(string(call.Change), "_", " "), call.Reason
		switch {
		case call.Change == diagnose.StillFails && !call.Mapped:
			change = "would fail"
		case call.Change == diagnose.Starts:
			result = diagnose.OK
		case call.Change == diagnose.Stops && call.Mapped:
			result = diagnose.Broken
		case call.Change == diagnose.Stops:
			reason += "; this call is not on the map, and may never be made"
		}
		if call.Request != "" {
			change += " in part"
			reason = fmt.Sprintf("for %s: %s", call.Request, reason)
		}
		return []row{newRow(result, change, call.Source, call.Destination, reason)}
	})
}

func (p planPrinter) shifts(shifts []diagnose.Shift) {
	list(p, newRow(uncoloured, "TRAFFIC", "NOW", "THEN", "GOES TO"), shifts, func(shift diagnose.Shift) (rows []row) {
		subject := fmt.Sprintf("from %s to %s", firstFew(shift.Callers), shift.Service)
		if shift.Request != "" {
			subject += ", such as " + shift.Request
		}
		var targets []string
		for _, share := range slices.Concat(shift.Before, shift.After) {
			if !slices.Contains(targets, share.Target) {
				targets = append(targets, share.Target)
			}
		}
		for _, target := range targets {
			now, then := percentOf(shift.Before, target), percentOf(shift.After, target)
			rows = append(rows, newRow(uncoloured, subject, now, then, target))
			subject = ""
		}
		return rows
	})
}

func percentOf(shares []diagnose.Share, target string) string {
	for _, share := range shares {
		if share.Target == target {
			return fmt.Sprintf("%g%%", share.Percent)
		}
	}
	return "0%"
}

func firstFew(names []string) string {
	const shown = 3
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

func (p planPrinter) problems(heading string, findings []mesh.Finding) {
	if len(findings) > 0 {
		p.blank()
		p.line(diagnose.Broken, "%s", heading)
		p.findings(findings)
	}
}

func (p planPrinter) solved(findings []mesh.Finding) {
	list(p, newRow(uncoloured, "PROBLEM THAT WOULD GO", "ABOUT"), findings, func(finding mesh.Finding) []row {
		return []row{newRow(diagnose.OK, string(finding.Code), finding.Subject.Text)}
	})
}

func (p planPrinter) proxyChanges(proxies []diagnose.ProxyChange) {
	list(p, newRow(uncoloured, "PROXY", "NODE", "STATE", "CHANGES"), proxies, func(proxy diagnose.ProxyChange) []row {
		node := cmp.Or(proxy.Node, "-")
		rows := []row{newRow(uncoloured, proxy.Name, node, string(proxy.State), countChanges(proxy.Changes))}
		for _, drain := range proxy.Drains {
			rows = append(rows, newRow(diagnose.Warning, "", "", "", drain))
		}
		return rows
	})
}

// countChanges returns such as "2 clusters, 1 route". Changes are in the order of their types.
func countChanges(changes []diagnose.ResourceChange) string {
	var types []string
	counts := map[string]int{}
	for _, change := range changes {
		types = append(types, change.Type)
		counts[change.Type]++
	}
	var parts []string
	for _, name := range slices.Compact(types) {
		count := counts[name]
		if name == "endpoint" {
			name = "endpoint list"
		}
		if count > 1 {
			name += "s"
		}
		parts = append(parts, fmt.Sprint(count, " ", name))
	}
	return strings.Join(parts, ", ")
}

// diffs prints each once, with the proxies that would get it.
func (p planPrinter) diffs(plan diagnose.Plan) {
	proxiesOf := map[int][]string{}
	for _, proxy := range plan.Proxies {
		for _, change := range proxy.Changes {
			if change.Diff != nil {
				proxiesOf[*change.Diff] = append(proxiesOf[*change.Diff], proxy.Name)
			}
		}
	}
	colours := map[byte]diagnose.Result{'+': diagnose.OK, '-': diagnose.Broken}
	for i, diff := range plan.Diffs {
		p.blank()
		p.line(uncoloured, "For %s:", firstFew(proxiesOf[i]))
		for line := range strings.Lines(diff) {
			p.line(colours[line[0]], "%s", strings.TrimSuffix(line, "\n"))
		}
	}
}
