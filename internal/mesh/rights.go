package mesh

import (
	"slices"
	"unique"
)

// Rights says which services of one datacenter a token may read. It costs one bit for each name, and equal Rights share
// even that. The zero value has not been asked about any name.
type Rights struct {
	names []string
	// allowed has a bit for each of names.
	allowed unique.Handle[string]
	// others, if not nil, is the verdict on all other names.
	others *bool
}

// RightsSummary is Rights in short. It also guesses at the names that were not judged: they fare as most names do.
type RightsSummary struct {
	ReadsMost bool
	// Except is sorted.
	Except []string
}

// Summary returns the Rights in short.
func (r Rights) Summary() RightsSummary {
	allowed := 0
	for i := range r.names {
		if r.allows(i) {
			allowed++
		}
	}
	summary := RightsSummary{ReadsMost: 2*allowed >= len(r.names)}
	for i, name := range r.names {
		if r.allows(i) != summary.ReadsMost {
			summary.Except = append(summary.Except, name)
		}
	}
	return summary
}

// Rights returns a verdict on every name.
func (s RightsSummary) Rights() Rights {
	rights := NewRights(s.Except, func(string) bool { return !s.ReadsMost })
	rights.others = &s.ReadsMost
	return rights
}

// NewRights judges some names, which are sorted and in lower case. It keeps the list, so all should get the same.
func NewRights(names []string, mayRead func(name string) bool) Rights {
	bits := make([]byte, len(names)/8+1)
	for i, name := range names {
		if mayRead(name) {
			bits[i/8] |= 1 << (i % 8)
		}
	}
	return Rights{names: names, allowed: unique.Make(string(bits))}
}

// Names returns those that were judged.
func (r Rights) Names() []string { return r.names }

// MayRead returns the verdict on a lower-case name, and whether there is one.
func (r Rights) MayRead(name string) (allowed, known bool) {
	i, known := slices.BinarySearch(r.names, name)
	if !known && r.others != nil {
		return *r.others, true
	}
	return known && r.allows(i), known
}

func (r Rights) allows(i int) bool { return r.allowed.Value()[i/8]&(1<<(i%8)) != 0 }

// Differences returns the names on which two Rights disagree, or that only one of them knows.
func (r Rights) Differences(other Rights) (names []string) {
	i, j := 0, 0
	for i < len(r.names) && j < len(other.names) {
		switch mine, theirs := r.names[i], other.names[j]; {
		case mine < theirs:
			names = append(names, mine)
			i++
		case mine > theirs:
			names = append(names, theirs)
			j++
		default:
			if r.allows(i) != other.allows(j) {
				names = append(names, mine)
			}
			i++
			j++
		}
	}
	return slices.Concat(names, r.names[i:], other.names[j:])
}
