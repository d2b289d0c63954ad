package diagnose

import (
	"cmp"
	"fmt"
	"slices"
)

// Shift is traffic that would go elsewhere.
type Shift struct {
	Service string `json:"service"`
	// Request is an example, if the service has several routes.
	Request string   `json:"request,omitempty"`
	Callers []string `json:"callers"`
	Before  []Share  `json:"before"`
	After   []Share  `json:"after"`
}

// Share is the part of some calls that one group of instances takes.
type Share struct {
	Target  string  `json:"target"`
	Percent float64 `json:"percent"`
}

func (r courseRoute) shares() (shares []Share) {
	var total uint32
	weights := map[string]uint32{}
	for _, l := range r.lanes {
		total += max(l.Weight, 1)
		weights[l.target] += max(l.Weight, 1)
	}
	shares = []Share{}
	for target, weight := range weights {
		shares = append(shares, Share{Target: target, Percent: float64(10_000*uint64(weight)/uint64(total)) / 100})
	}
	slices.SortFunc(shares, func(a, b Share) int { return cmp.Compare(a.Target, b.Target) })
	return shares
}

// addShift gives the callers with the same shift one row.
func (c *callComparison) addShift(call CallChange, shift Shift) {
	shift.Service = call.Destination
	key := fmt.Sprintf("%#v", shift)
	i, known := c.shiftIndexes[key]
	if !known {
		i = len(c.shifts)
		c.shiftIndexes[key] = i
		c.shifts = append(c.shifts, shift)
	}
	if callers := c.shifts[i].Callers; len(callers) == 0 || callers[len(callers)-1] != call.Source {
		c.shifts[i].Callers = append(c.shifts[i].Callers, call.Source)
	}
}
