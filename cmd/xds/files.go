package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/xds/xds/internal/diagnose"
)

// maxPEMBytes holds a system's whole bundle of CAs many times over.
const maxPEMBytes = 16 << 20

// checkPEMFiles refuses the files that a library would read until memory runs out, and those that we may not read.
// Other faults are left to it.
func checkPEMFiles(paths ...string) error {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err == nil && (info.Mode()&os.ModeDevice != 0 || info.Size() > maxPEMBytes) {
			return fmt.Errorf("%s is a device or holds over %d MiB; name a file with a certificate or key in PEM",
				path, maxPEMBytes>>20)
		}
		// Opening a pipe to find out would use it up.
		if err == nil && !info.Mode().IsRegular() {
			continue
		}
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrPermission) {
			return forbidden(path)
		}
		_ = file.Close() // it may be nil
	}
	return nil
}

// readText returns the start of a file, since one such as /dev/zero has no end.
func readText(path string, limit int64) (string, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return "", forbidden(path)
	}
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit))
	// Some editors add a byte order mark.
	return strings.TrimPrefix(string(content), "\uFEFF"), err
}

// forbidden says why we may not read a file, and how to change that.
func forbidden(path string) error {
	obstacle, _ := filepath.Abs(path)
	info, err := os.Stat(obstacle)
	// The first folder above that can be seen is the one that cannot be entered.
	for err != nil && obstacle != filepath.Dir(obstacle) {
		obstacle = filepath.Dir(obstacle)
		info, err = os.Stat(obstacle)
	}
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", path, err)
	}
	owner := info.Sys().(*syscall.Stat_t)
	what, right, otherwise := "the file", "r", ""
	if info.IsDir() {
		what, right, otherwise = "the folder "+obstacle, "x", "move the file out of that folder, or "
	}
	quoted := diagnose.ShellQuote(obstacle)
	fix := fmt.Sprintf("chgrp %s %s && chmod g+%s %[2]s", diagnose.ShellQuote(groupName(os.Getgid())), quoted, right)
	if int(owner.Uid) == os.Getuid() {
		fix = fmt.Sprintf("chmod u+%s %s", right, quoted)
	}
	return fmt.Errorf("the user %s may not read %s: %s belongs to %s:%s and has the mode %04o; %sas root, run: %s",
		userName(os.Getuid()), path, what, userName(int(owner.Uid)), groupName(int(owner.Gid)), info.Mode().Perm(),
		otherwise, fix)
}

func userName(id int) string {
	if found, err := user.LookupId(strconv.Itoa(id)); err == nil {
		return found.Username
	}
	return strconv.Itoa(id)
}

func groupName(id int) string {
	if found, err := user.LookupGroupId(strconv.Itoa(id)); err == nil {
		return found.Name
	}
	return strconv.Itoa(id)
}
