package acl

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/hashicorp/consul/api"
)

// Permission is some access to a resource, in the form of Consul's authorize endpoint.
type Permission struct {
	Access   string
	Resource string
	// Segment is the resource's name.
	Segment string
}

// Allows asks the agent whether the token of some options has a permission. Unlike a request that is refused, this
// leaves no error in Consul's log.
func Allows(config *api.Config, options *api.QueryOptions, p Permission) (bool, error) {
	question, _ := json.Marshal([]Permission{p}) // plain data always encodes
	body, err := post(config, options, "/v1/internal/acl/authorize", question)
	if err != nil {
		return false, err
	}
	var answers []struct{ Allow bool }
	if err := json.Unmarshal(body, &answers); err != nil {
		return false, fmt.Errorf("reading Consul's authorization: %w", err)
	}
	return len(answers) == 1 && answers[0].Allow, nil
}

// post sends JSON to the agent, and returns the answer's body. The api module has no call for the authorize endpoint,
// and its raw client sends only PUT.
func post(config *api.Config, options *api.QueryOptions, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(options.Context(), http.MethodPost, "/", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.URL = &url.URL{Scheme: config.Scheme, Host: config.Address, Path: config.PathPrefix + path}
	if options.Datacenter != "" {
		request.URL.RawQuery = url.Values{"dc": {options.Datacenter}}.Encode()
	}
	if strings.HasPrefix(config.Address, "/") {
		// A socket's path is no valid Host header.
		request.Host = "localhost"
	}
	request.Header.Set("X-Consul-Token", options.Token)
	request.Header.Set("Content-Type", "application/json")
	if config.HttpAuth != nil {
		request.SetBasicAuth(config.HttpAuth.Username, config.HttpAuth.Password)
	}
	response, err := config.HttpClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = api.StatusError{Code: response.StatusCode, Body: string(answer)}
	}
	return answer, err
}
