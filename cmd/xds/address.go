package main

import (
	"fmt"
	"net/url"
	"strings"
)

// cutScheme is strings.CutPrefix for a scheme in any letter case.
func cutScheme(address, scheme string) (string, bool) {
	if len(address) < len(scheme) || !strings.EqualFold(address[:len(scheme)], scheme) {
		return address, false
	}
	return address[len(scheme):], true
}

// socketPath returns the path of a unix://PATH address.
func socketPath(address string) (string, bool) { return cutScheme(address, "unix://") }

// consulAddress returns an address in the form that Consul's client takes.
func consulAddress(text string) (string, error) {
	scheme, rest, hasScheme := strings.Cut(text, "://")
	if !hasScheme {
		scheme = ""
		rest = text
	}
	scheme = strings.ToLower(scheme)
	rest = strings.TrimRight(rest, "/")

	parsed, err := url.Parse("//" + rest)
	hasHost := err == nil && parsed.Hostname() != ""
	isHTTP := scheme == "" || scheme == "http" || scheme == "https"
	valid := scheme == "unix" || isHTTP && hasHost
	switch {
	case !valid:
		return "", fmt.Errorf("%q is not an address of Consul; "+
			"set CONSUL_HTTP_ADDR or --consul-addr to HOST:PORT, https://HOST:PORT or unix://PATH", text)
	case hasScheme:
		return scheme + "://" + rest, nil
	case strings.Contains(rest, "/"):
		// The client reads a path as a prefix only after a scheme.
		return "http://" + rest, nil
	}
	return rest, nil
}
