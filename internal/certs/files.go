package certs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

func makeDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("cannot make the folder: %w", err)
	}
	return nil
}

// replace puts a file of PEM texts in place in one step, for its owner alone. It reports whether the file was there
// with other content.
func replace(dir, name string, texts ...string) (changed bool, err error) {
	var content string
	for _, text := range texts {
		content += strings.TrimSpace(text) + "\n"
	}
	path := filepath.Join(dir, name)
	old, readErr := os.ReadFile(path)
	// It has the mode 0600 from the start.
	file, err := os.CreateTemp(dir, "."+name+".*")
	if err == nil {
		defer os.Remove(file.Name())
		_, err = file.WriteString(content)
		err = cmp.Or(err, file.Sync(), file.Close())
	}
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return false, fmt.Errorf("cannot write %s: %w", path, err)
	}
	return readErr == nil && string(old) != content, nil
}
