// Package manual reads the pages of the docs, for the tests that check and follow them.
package manual

import (
	"regexp"
	"strings"
)

// Section is what stands under one heading, up to the next of any level.
type Section struct {
	// Anchor is the heading as a link names it.
	Anchor string
	// Prose is the text outside the Blocks.
	Prose  string
	Blocks []Block
}

// Block is fenced code.
type Block struct {
	Language string
	Text     string
}

var notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)

// Parse splits a page into its sections.
func Parse(page string) []Section {
	sections := []Section{{}}
	var block *Block
	for line := range strings.Lines(page) {
		section := &sections[len(sections)-1]
		language, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case isFence && block == nil:
			block = &Block{Language: language}
		case isFence:
			section.Blocks = append(section.Blocks, *block)
			block = nil
		case block != nil:
			block.Text += line
		case strings.HasPrefix(line, "#"):
			heading := strings.ToLower(strings.TrimSpace(strings.TrimLeft(line, "#")))
			anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(heading, ""), " ", "-")
			sections = append(sections, Section{Anchor: anchor})
		default:
			section.Prose += line
		}
	}
	return sections
}

// HasCommands reports whether it is for a shell.
func (b Block) HasCommands() bool { return b.Language == "sh" || b.Language == "console" }

var fileName = regexp.MustCompile(`^# ([\w.-]+\.\w+)\n`)

// File returns the name that the block's first line gives it, or "".
func (b Block) File() string {
	if match := fileName.FindStringSubmatch(b.Text); match != nil {
		return match[1]
	}
	return ""
}

// Exchange is a command of a console block, and the lines that it prints.
type Exchange struct {
	Command string
	Lines   []string
}

// Exchanges reads a console block.
func (b Block) Exchanges() (all []Exchange) {
	for line := range strings.Lines(strings.ReplaceAll(b.Text, "\\\n", "")) {
		if command, isCommand := strings.CutPrefix(line, "$ "); isCommand {
			all = append(all, Exchange{Command: command})
		} else if line = strings.TrimSpace(line); line != "" && line != "..." {
			all[len(all)-1].Lines = append(all[len(all)-1].Lines, line)
		}
	}
	return all
}

// varying matches, in a quoted line, what differs between runs: an Envoy's version, a date, an allocation and a name
// of xds selftest.
var varying = regexp.MustCompile(`\b1\\\.40\\\.2\b|\b\d{4}-\d\d-\d\d\b|\b[0-9a-f]{8}\b|vz6kuejg`)

// Missing returns the first of the lines that an output lacks, or "". Spacing does not count, and ... is any text.
func (e Exchange) Missing(output string) string {
	var spaced string
	for line := range strings.Lines(output) {
		spaced += strings.Join(strings.Fields(line), " ") + "\n"
	}
	for _, line := range e.Lines {
		pattern := regexp.QuoteMeta(strings.Join(strings.Fields(line), " "))
		pattern = strings.ReplaceAll(varying.ReplaceAllLiteralString(pattern, `\S+`), `\.\.\.`, ".*")
		if !regexp.MustCompile("(?m)^" + pattern + "$").MatchString(spaced) {
			return line
		}
	}
	return ""
}
