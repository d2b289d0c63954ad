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
