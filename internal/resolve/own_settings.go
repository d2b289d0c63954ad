package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/xds/xds/internal/mesh"
)

// ownSettings says how a user-run client calls a service. docs/own-envoy.md says what each key does.
type ownSettings struct {
	followsChain   bool
	requestTimeout *time.Duration
	connectTimeout time.Duration
	retries        *uint32
	balancer       mesh.LoadBalancer
	hashPolicies   []mesh.HashPolicy
	limits         mesh.Limits
	ejection       *mesh.OutlierDetection
	check          *mesh.HealthCheck
	// sendsSNI is set when gRPC for Go has been told to.
	sendsSNI bool
}

// ownOverride is the settings of the services that match a pattern, with the defaults filled in.
type ownOverride struct {
	pattern string
	ownSettings
	// routes are written as in a tag.
	routes []string
}

// settingsOf returns those of the first override that matches, or else the defaults.
func (own OwnEnvoy) settingsOf(service string) ownSettings {
	for _, override := range own.overrides {
		if MatchGlob(override.pattern, strings.ToLower(service)) {
			return override.ownSettings
		}
	}
	return own.defaults
}

func readOwnOverrides(blocks []*settings, defaults *settings) (overrides []ownOverride) {
	for _, block := range blocks {
		override := ownOverride{pattern: strings.ToLower(block.text("name"))}
		override.routes, _ = block.list("routes")
		for key, candidates := range defaults.values {
			block.values[key] = append(slices.Clip(block.values[key]), candidates...)
		}
		override.ownSettings = readOwnSettings(block)
		_, isClusterName := parseClusterName(override.pattern, nil)
		if override.pattern == "" || isClusterName {
			block.problems.Report(mesh.InvalidMetadata, mesh.AboutKey.Described("an item of overrides in node.metadata.xds"),
				fmt.Sprintf("%q is not the name of a service, so the item is ignored", override.pattern),
				"set name to one such as shop, or to a pattern such as shop-*")
			continue
		}
		overrides = append(overrides, override)
	}
	return overrides
}

func readOwnSettings(s *settings) ownSettings {
	defer s.reportUnread()
	const mostRetries = 100
	own := ownSettings{
		followsChain:   s.flag("discovery_chain"),
		requestTimeout: s.duration("request_timeout_ms", time.Millisecond),
		connectTimeout: orZero(s.duration("connect_timeout_ms", time.Millisecond)),
		retries:        s.number("retries", mostRetries),
		balancer:       mesh.LoadBalancer{Policy: s.choice("load_balancer", balancerPolicies...)},
		limits:         readLimits(s.block("limits")),
		ejection:       readOutlierDetection(s.block("passive_health_check")),
		sendsSNI:       s.flag("sends_sni"),
		check:          readHealthCheck(s.block("active_health_check")),
	}
	own.hashPolicies = readHashKeys(s, own.balancer)
	return own
}

func hashes(balancer mesh.LoadBalancer) bool {
	return balancer.Policy == "ring_hash" || balancer.Policy == "maglev"
}

// readHashKeys returns what a hashing balancer goes by: the header, else the cookie, else the client's address.
func readHashKeys(s *settings, balancer mesh.LoadBalancer) (policies []mesh.HashPolicy) {
	header, cookie := s.token("hash_header"), s.token("hash_cookie")
	if !hashes(balancer) {
		if header != "" || cookie != "" {
			s.problems.Report(mesh.NothingToHash, mesh.AboutKey.Described("hash_header or hash_cookie in node.metadata.xds"),
				"the balancer does not hash, so it is ignored",
				"set load_balancer to ring_hash or maglev")
		}
		return nil
	}
	if header != "" {
		policies = append(policies, mesh.HashPolicy{Header: strings.ToLower(header), Terminal: true})
	}
	if cookie != "" {
		return append(policies, mesh.HashPolicy{Cookie: cookie, CookieTTL: new(time.Duration(0)), CookiePath: "/"})
	}
	return append(policies, mesh.HashPolicy{SourceIP: true})
}

// token reads the name of a header or a cookie.
func (s *settings) token(key string) string {
	return s.textThat(key, "a name such as x-user", httpguts.ValidHeaderFieldName)
}

func readHealthCheck(s *settings) *mesh.HealthCheck {
	if s == nil {
		return nil
	}
	defer s.reportUnread()
	return &mesh.HealthCheck{
		Path:      s.textThat("path", "a path such as /health", isPlainPath),
		Host:      s.textThat("host", "a host name", httpguts.ValidHostHeader),
		GRPC:      s.flag("grpc"),
		Interval:  cmp.Or(orZero(s.duration("interval_ms", time.Millisecond)), 5*time.Second),
		Timeout:   cmp.Or(orZero(s.duration("timeout_ms", time.Millisecond)), 2*time.Second),
		Failures:  cmp.Or(s.count("unhealthy_threshold"), 2),
		Successes: cmp.Or(s.count("healthy_threshold"), 1),
	}
}

// isPlainPath reports a path that can be sent as it is.
func isPlainPath(text string) bool {
	return strings.HasPrefix(text, "/") && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}
