package main

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/xds/xds/internal/admin"
	"github.com/xds/xds/internal/edit"
)

// readEditFiles reads files, folders and -, each file once.
func readEditFiles(arguments []string, stdin io.Reader) (files []edit.File, err error) {
	var paths []string
	for _, argument := range arguments {
		found, err := filesAt(argument)
		if err != nil {
			return nil, err
		}
		paths = append(paths, found...)
	}
	room := admin.MaxPlanTextBytes
	seen := map[string]bool{}
	for _, path := range paths {
		if seen[path] {
			continue
		}
		seen[path] = true
		file, err := readEditFile(path, stdin, room)
		if err != nil {
			return nil, err
		}
		room -= len(file.Text)
		files = append(files, file)
	}
	return files, nil
}

// filesAt returns the path itself, or a folder's HCL and JSON files at any depth, less what is hidden.
func filesAt(root string) (paths []string, err error) {
	if info, err := os.Stat(root); root == "-" || err != nil || !info.IsDir() {
		return []string{filepath.Clean(root)}, nil
	}
	// The separator makes it follow a link to a folder.
	root += string(filepath.Separator)
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch isHidden := err == nil && path != root && strings.HasPrefix(entry.Name(), "."); {
		case err != nil:
			return err
		case isHidden && entry.IsDir():
			return filepath.SkipDir
		case !isHidden && !entry.IsDir() && slices.Contains([]string{".hcl", ".json"}, strings.ToLower(filepath.Ext(path))):
			paths = append(paths, path)
		}
		return nil
	})
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s holds no .hcl or .json file", filepath.Clean(root))
	}
	return paths, err
}

// readEditFile refuses one that has more bytes than there is room for.
func readEditFile(path string, stdin io.Reader, room int) (edit.File, error) {
	name, source := "standard input", stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return edit.File{}, err
		}
		defer file.Close()
		name, source = path, file
	}
	content, err := io.ReadAll(io.LimitReader(source, int64(room)+1))
	switch {
	case err != nil:
		return edit.File{}, err
	case len(content) > room:
		const format = "with %s, the files hold over %d MiB; plan fewer at once"
		return edit.File{}, fmt.Errorf(format, name, admin.MaxPlanTextBytes>>20)
	case !utf8.Valid(content):
		// JSON would carry such bytes to the server as other characters.
		lines := slices.Collect(strings.Lines(string(content)))
		line := 1 + slices.IndexFunc(lines, func(line string) bool { return !utf8.ValidString(line) })
		return edit.File{}, &edit.MistakeError{File: name, Line: line, Message: "this is not UTF-8; save the file as UTF-8"}
	}
	return edit.File{Name: name, Text: string(content)}, nil
}
