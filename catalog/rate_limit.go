package catalog

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/xds/xds/internal/acl"
)

// From Consul 1.15, servers can limit the rate of requests. They answer 429, or 503 to what only the leader serves.
// Only the body tells that from an agent with no connections left, and from an outage.

func isRateLimit(status int, body string) bool {
	limited := status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
	return limited && strings.Contains(body, "rate limit exceeded")
}

// isBusy reports whether Consul works, and has turned a request away for a limit.
func isBusy(err error) bool {
	status := acl.StatusOf(err)
	return status.Code == http.StatusTooManyRequests || isRateLimit(status.Code, status.Body)
}

// showsRateLimit looks at the start of a response's body, and leaves all of it to be read.
func showsRateLimit(response *http.Response) bool {
	if response.StatusCode != http.StatusTooManyRequests && response.StatusCode != http.StatusServiceUnavailable {
		return false
	}
	const enough = 256
	body := response.Body
	start, _ := io.ReadAll(io.LimitReader(body, enough)) // the next reader gets the error again
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), body), body}
	return isRateLimit(response.StatusCode, string(start))
}
