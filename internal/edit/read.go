package edit

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// kindService is the Kind of an Edit that concerns no config entry.
const kindService = "service"

// write is an Edit with what it writes. A deletion has neither an entry nor a service.
type write struct {
	Edit
	entry   api.ConfigEntry
	service *definition
	// fields holds those that the file sets, as TYPE.FIELD.
	fields []string
	// node is where a service is written or deleted. It is nil if there is nothing to delete.
	node *host
}

func (w *write) refuse(reason error) {
	w.Effect = Refused
	w.Refusal = reason.Error()
}

func (w *write) note(format string, args ...any) {
	// A write may be tried more than once.
	if text := fmt.Sprintf(format, args...); !slices.Contains(w.Notes, text) {
		w.Notes = append(w.Notes, text)
	}
}

func (w *write) mistake(format string, args ...any) error {
	return &MistakeError{File: w.File, Line: w.Line, Message: fmt.Sprintf(format, args...)}
}

// entryID is how Consul tells one entry from another.
type entryID struct{ kind, name string }

func idOf(kind, name string) entryID { return entryID{kind: kind, name: state.Fold(name)} }

// readRequest returns the writes that can be read, and the mistakes in the rest.
func readRequest(request Request) (writes []*write, mistakes []error) {
	for _, file := range request.Files {
		read, inFile := readFile(file)
		writes = append(writes, read...)
		mistakes = append(mistakes, inFile...)
	}
	for _, text := range request.Deletes {
		w, err := readDeletion(text)
		if err != nil {
			mistakes = append(mistakes, err)
		} else if !slices.ContainsFunc(writes, w.repeatsDeletion) {
			writes = append(writes, w)
		}
	}
	return writes, append(mistakes, conflicts(writes)...)
}

func (w *write) isDeletion() bool { return w.entry == nil && w.service == nil }

func (w *write) changesState() bool { return w.Effect != Unchanged && w.Effect != Refused }

func (w *write) repeatsDeletion(other *write) bool {
	return other.isDeletion() && other.Kind == w.Kind && strings.EqualFold(other.Name, w.Name)
}

func conflicts(writes []*write) (mistakes []error) {
	first := map[entryID]*write{}
	for _, w := range writes {
		id := idOf(w.Kind, w.Name)
		earlier := first[id]
		switch {
		case w.entry != nil && !inDefaultTenant(w.entry):
		case earlier == nil:
			first[id] = w
		case w.isDeletion():
			mistakes = append(mistakes, earlier.mistake("%s %q is both written and deleted", w.Kind, w.Name))
		default:
			mistakes = append(mistakes, w.mistake("%s %q is also at %s:%d", w.Kind, w.Name, earlier.File, earlier.Line))
		}
	}
	return mistakes
}

func readDeletion(text string) (*write, error) {
	typed, name, _ := strings.Cut(strings.TrimSpace(text), "/")
	kind := strings.ToLower(typed)
	kinds := append(entryKinds(), kindService)
	switch {
	case name == "":
		return nil, &MistakeError{Message: fmt.Sprintf("cannot delete %q: give KIND/NAME, or service/ID", text)}
	case !slices.Contains(kinds, kind):
		message := fmt.Sprintf("cannot delete %q: %q is not a known kind%s", text, typed, didYouMean(kind, kinds))
		return nil, &MistakeError{Message: message}
	}
	return &write{Edit: Edit{Kind: kind, Name: name}}, nil
}

func readFile(file File) ([]*write, []error) {
	root, mistake := parse(file.Text)
	if mistake != nil {
		mistake.File = file.Name
		return nil, []error{mistake}
	}
	d := &decoder{file: file.Name}
	if strings.HasPrefix(file.Text, byteOrderMark) {
		d.note(1, "the file starts with a byte order mark; save it without, since Consul refuses that")
	}
	writes := d.readRoot(root)
	if len(d.mistakes) > 0 {
		return nil, d.mistakes
	}
	return writes, nil
}

// readRoot tells the formats apart by their keys.
func (d *decoder) readRoot(root *node) []*write {
	kind := root.find("Kind")
	switch {
	case len(root.members) == 0:
		d.fail(1, "the file is empty")
	case isAPIRegistration(root, kind):
		d.note(root.line, "this is the HTTP API's form of a service, which consul services register does not take")
		return d.readService(root)
	case kind != nil:
		return d.readEntry(root, kind)
	case root.find("service", "services") != nil && root.find("Name") == nil:
		return d.readServiceFile(root)
	default:
		d.failWithoutKind(root)
	}
	return nil
}

func (d *decoder) failWithoutKind(root *node) {
	const message = "the file has neither the Kind of a config entry nor a service block"
	for _, m := range root.members {
		if hint := didYouMean(m.key, []string{"Kind", "service"}); hint != "" && foldKey(m.key) != "services" {
			d.fail(m.line, "%s, but has %s%s", message, shownKey(m.key), hint)
			return
		}
	}
	d.fail(root.members[0].line, message)
}

func (d *decoder) readEntry(root *node, kindKey *member) []*write {
	var header struct{ Kind string }
	d.decodeStruct(&node{members: []member{*kindKey}}, reflect.ValueOf(&header).Elem())
	if kindKey.key != "Kind" && kindKey.key != "kind" {
		d.noteSpelling(kindKey.line, shownKey(kindKey.key), "Kind")
	}
	entry, err := api.MakeConfigEntry(header.Kind, "")
	if err != nil {
		d.fail(kindKey.line, "%s is not a kind of config entry%s",
			shownKey(header.Kind), didYouMean(header.Kind, entryKinds()))
		return nil
	}
	// Not every type has a field for the Kind, and none has one for the Hash that the HTTP API shows.
	rest := slices.DeleteFunc(slices.Clone(root.members), func(m member) bool {
		return foldKey(m.key) == "kind" || m.key == "Hash"
	})
	d.decodeStruct(&node{members: rest}, reflect.ValueOf(entry).Elem())
	normalize(entry)
	if entry.GetName() == "" && len(d.mistakes) == 0 {
		d.fail(kindKey.line, "this %s has no Name", header.Kind)
	}
	w := d.newWrite(header.Kind, entry.GetName(), kindKey.line)
	w.entry = entry
	return []*write{w}
}

// newWrite takes over what has been noted since the last one.
func (d *decoder) newWrite(kind, name string, line int) *write {
	w := &write{Edit: Edit{Kind: kind, Name: name, File: d.file, Line: line, Notes: d.notes}, fields: d.fields}
	d.notes = nil
	d.fields = nil
	return w
}
