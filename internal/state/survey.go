package state

// Survey returns a Reader for a question that is asked once, and that may look at every proxy. Its Hits count the reads
// that some changes would concern.
func (v View) Survey(changed ...Key) *Reader {
	r := v.derivingReader()
	r.changed = make(map[Key]bool, len(changed))
	for _, key := range changed {
		r.changed[key] = true
		r.changedTopics |= 1 << key.topic
		if list, ok := key.List(); ok {
			r.changed[list] = true
		}
	}
	return r
}

// Hits stays as it is during a computation that the changes of a Survey cannot affect.
func (r *Reader) Hits() int { return r.hits }

func (r *Reader) count(key Key) {
	if r.changedTopics&(1<<key.topic) != 0 && r.changed[key] {
		r.hits++
	}
}

// answer is one of Once, with the Hits that it took.
type answer struct {
	value any
	hits  int
}

// Once returns compute's answer, and the same again whenever this Reader is asked that question.
func Once[T any](r *Reader, question any, compute func() T) T {
	if known, ok := r.answers[question]; ok {
		r.hits += known.hits
		return known.value.(T)
	}
	hits := r.hits
	value := compute()
	if r.answers == nil {
		r.answers = map[any]answer{}
	}
	r.answers[question] = answer{value: value, hits: min(r.hits-hits, 1)}
	return value
}
