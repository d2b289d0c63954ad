package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/identity"
)

// readToken returns the ACL token in a file, or else the one given. Consul's commands also prefer the file.
func readToken(token, file string) (string, error) {
	file = strings.TrimSpace(file)
	if file != "" {
		content, err := readText(file, 64*identity.MaxSecretBytes)
		if err != nil {
			return "", fmt.Errorf("cannot read the token file: %w", err)
		}
		token = content
	}
	token = strings.TrimSpace(token)
	if token == "" && file != "" {
		return "", fmt.Errorf("the token file %s is empty; write the token's SecretID to it", file)
	}
	if len(token) > identity.MaxSecretBytes {
		return "", fmt.Errorf("the token in %s is longer than %d bytes; give the SecretID alone",
			cmp.Or(file, "the flag or variable"), identity.MaxSecretBytes)
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("the token in %s holds spaces, several lines or other characters that no token has; "+
			"give the SecretID alone, as plain UTF-8", cmp.Or(file, "the flag or variable"))
	}
	return token, nil
}

// readTokenOrConsuls is readToken, with Consul's variables standing in if neither is given.
func readTokenOrConsuls(token, file string) (string, error) {
	if token == "" && file == "" {
		return readToken(os.Getenv(api.HTTPTokenEnvName), os.Getenv(api.HTTPTokenFileEnvName))
	}
	return readToken(token, file)
}
