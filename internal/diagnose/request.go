package diagnose

import (
	"cmp"
	"maps"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/xds/xds/internal/mesh"
)

// request is an HTTP request as a proxy sees it. Its methods, here and in request_*.go, do what Envoy does. The e2e
// tests hold them to Envoy's answers.
type request struct {
	method string
	path   string
	query  string
	// anyPath is set when the question has none.
	anyPath bool
	// headers has lower-case names, and Host as :authority.
	headers map[string]string
}

func newRequest(call Call) (request, error) {
	method := cmp.Or(strings.ToUpper(strings.TrimSpace(call.Method)), http.MethodGet)
	target := "/" + strings.TrimPrefix(strings.TrimSpace(call.Path), "/")
	path, query, _ := strings.Cut(target, "?")
	if !httpguts.ValidHeaderFieldName(method) || strings.Contains(path, "://") {
		const format = "%q and %q are not a method and a path, such as GET and /orders"
		return request{}, questionErrorf(format, call.Method, call.Path)
	}
	req := request{
		method:  method,
		path:    path,
		query:   query,
		anyPath: strings.TrimSpace(call.Path) == "",
		headers: map[string]string{},
	}
	for _, line := range call.Headers {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, value, valid := parseHeader(line)
		if !valid {
			return request{}, questionErrorf("the header %q is not of the form 'Name: value'", line)
		}
		if _, repeated := req.header(name); repeated {
			const format = "give the header %q once; versions of Envoy differ in how they match a repeated one"
			return request{}, questionErrorf(format, name)
		}
		req.addHeader(name, value)
	}
	return req, nil
}

// parseHeader reads "Name: value" or "Name=value".
func parseHeader(line string) (name, value string, valid bool) {
	separator := strings.IndexAny(line, ":=")
	if separator < 0 {
		return "", "", false
	}
	name = strings.ToLower(strings.TrimSpace(line[:separator]))
	value = strings.TrimSpace(line[separator+1:])
	return name, value, httpguts.ValidHeaderFieldName(name)
}

func (r request) String() string { return r.method + " " + r.pathAndQuery() }

func (r request) pathAndQuery() string { return strings.TrimSuffix(r.path+"?"+r.query, "?") }

// headerKey returns a header's key in request.headers.
func headerKey(name string) string {
	name = strings.ToLower(name)
	if name == "host" {
		return ":authority"
	}
	return name
}

// addHeader appends to the value that the header may have.
func (r request) addHeader(name, value string) {
	key := headerKey(name)
	if earlier, ok := r.headers[key]; ok {
		value = earlier + "," + value
	}
	r.headers[key] = value
}

// header also knows the pseudo-headers.
func (r request) header(name string) (value string, present bool) {
	key := headerKey(name)
	switch key {
	case ":method":
		return r.method, true
	case ":path":
		return r.pathAndQuery(), true
	}
	value, present = r.headers[key]
	return value, present
}

// withProxyHeaders adds the headers that Envoy sets before it routes. The client's address is not known, so
// X-Forwarded-For is left as it is.
func (r request) withProxyHeaders(router mesh.HTTPRouter, usesTLS bool) request {
	r.headers = maps.Clone(r.headers)
	scheme := "http"
	if usesTLS {
		scheme = "https"
	}
	_, hasScheme := r.header("x-forwarded-proto")
	distrustsClient := router.Front != nil && router.Front.Edge && router.Front.TrustedHops == 0
	if !hasScheme || distrustsClient {
		r.headers["x-forwarded-proto"] = scheme
	}
	if _, ok := r.header("x-request-id"); !ok {
		r.headers["x-request-id"] = "00000000-0000-4000-8000-000000000000"
	}
	return r
}

// forwarded returns the request as it leaves by a route and one of its splits.
func (r request) forwarded(route mesh.Route, split mesh.Split) request {
	if route.PrefixRewrite != "" && route.Match.PathRegex != "" {
		r.path = route.PrefixRewrite
	} else if route.PrefixRewrite != "" {
		matched := cmp.Or(route.Match.PathExact, route.Match.PathPrefix, "/")
		r.path = route.PrefixRewrite + r.path[len(matched):]
	}
	r.headers = maps.Clone(r.headers)
	r.editHeaders(split.Headers.Request)
	r.editHeaders(route.Headers.Request)
	return r
}

func (r request) editHeaders(edits mesh.HeaderEdits) {
	for _, name := range edits.Remove {
		delete(r.headers, headerKey(name))
	}
	for name, value := range edits.Add {
		r.addHeader(name, value)
	}
	for name, value := range edits.Set {
		r.headers[headerKey(name)] = value
	}
}
