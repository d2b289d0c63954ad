package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
)

// readToken returns the ACL token in a file, or else the one given. Consul's commands also prefer the file.
func readToken(token, file string) (string, error) {
	file = strings.TrimSpace(file)
	if file != "" {
		content, err := os.ReadFile(file)
		if err != nil {
			return "", fmt.Errorf("cannot read the token file: %w", err)
		}
		// Editors add a newline or a byte order mark.
		token = strings.TrimPrefix(string(content), "\uFEFF")
	}
	token = strings.TrimSpace(token)
	if token == "" && file != "" {
		return "", fmt.Errorf("the token file %s is empty; write the token's SecretID to it", file)
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("the token in %s holds spaces, several lines or other characters that no token has; "+
			"give the SecretID alone, as plain UTF-8", cmp.Or(file, "the flag or variable"))
	}
	return token, nil
}
