package main

import (
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/xds/xds/internal/mesh"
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

var portInAddress = regexp.MustCompile(`^(?:[a-zA-Z]+://)?[^/]*:(\d+)(?:/|$)`)

// checkPort refuses an address to dial whose port is out of range. Dialling it would fail as if nobody listened yet.
func checkPort(setting, address string) error {
	match := portInAddress.FindStringSubmatch(strings.TrimSpace(address))
	if match == nil {
		return nil
	}
	if port, err := strconv.Atoi(match[1]); err != nil || !mesh.IsPort(port) {
		return fmt.Errorf("%s has the port %.20s; a port is from 1 to 65535", setting, match[1])
	}
	return nil
}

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
