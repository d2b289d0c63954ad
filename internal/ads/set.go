package ads

// set is a set of resource names. The zero value is empty.
type set map[string]struct{}

func (s set) has(name string) bool {
	_, ok := s[name]
	return ok
}

func (s *set) add(name string) {
	if *s == nil {
		*s = set{}
	}
	(*s)[name] = struct{}{}
}

// reserve makes room for some names in a set that has none yet, which saves growing it step by step.
func (s *set) reserve(names int) {
	if *s == nil && names > 0 {
		*s = make(set, names)
	}
}
