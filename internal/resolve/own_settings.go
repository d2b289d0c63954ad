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

// ownSettings says how a user-run client calls a service. docs/load-balancer.md says what each key does.
type ownSettings struct {
	followsChain   *bool
	requestTimeout *time.Duration
	connectTimeout time.Duration
	retries        *uint32
	balancer       mesh.LoadBalancer
	hashHeader     string
	hashCookie     string
	limits         mesh.Limits
	ejection       *mesh.OutlierDetection
	check          *mesh.HealthCheck
	// sendsSNI is set when gRPC for Go has been told to.
	sendsSNI bool
}

// ownOverride is the settings of the services that match a pattern.
type ownOverride struct {
	pattern string
	ownSettings
	// routes are written as in a tag.
	routes []string
}

// settingsOf takes each key from the first override that matches and has it, or else from the defaults.
func (own OwnEnvoy) settingsOf(service string) (merged ownSettings) {
	for _, override := range own.overrides {
		if MatchGlob(override.pattern, strings.ToLower(service)) {
			merged = merged.over(override.ownSettings)
		}
	}
	return merged.over(own.defaults)
}

func (s ownSettings) over(weaker ownSettings) ownSettings {
	return ownSettings{
		followsChain:   cmp.Or(s.followsChain, weaker.followsChain),
		requestTimeout: cmp.Or(s.requestTimeout, weaker.requestTimeout),
		connectTimeout: cmp.Or(s.connectTimeout, weaker.connectTimeout),
		retries:        cmp.Or(s.retries, weaker.retries),
		balancer:       cmp.Or(s.balancer, weaker.balancer),
		hashHeader:     cmp.Or(s.hashHeader, weaker.hashHeader),
		hashCookie:     cmp.Or(s.hashCookie, weaker.hashCookie),
		limits:         cmp.Or(s.limits, weaker.limits),
		ejection:       cmp.Or(s.ejection, weaker.ejection),
		check:          cmp.Or(s.check, weaker.check),
		sendsSNI:       s.sendsSNI || weaker.sendsSNI,
	}
}

func readOwnOverrides(blocks []*settings) (overrides []ownOverride) {
	for _, block := range blocks {
		override := ownOverride{pattern: strings.ToLower(block.text("name"))}
		override.routes, _ = block.list("routes")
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

// mistypedOverrides reports those that name no service, but nearly one that is selected.
func (own OwnEnvoy) mistypedOverrides(c *consul, selected []clusterName) (problems mesh.Problems) {
	if len(own.overrides) == 0 {
		return nil
	}
	var services []string
	for _, n := range selected {
		services = append(services, n.service)
	}
	for _, override := range own.overrides {
		name := override.pattern
		if strings.Contains(name, wildcard) || slices.Contains(services, name) || c.state.Service(name).Registered {
			continue
		}
		if nearest := Nearest(name, services); nearest != "" {
			problems.Report(mesh.InvalidMetadata, mesh.AboutKey.Described("an item of overrides in node.metadata.xds"),
				fmt.Sprintf("there is no service %q, so its settings apply to nothing", name),
				fmt.Sprintf("did you mean %q?", nearest))
		}
	}
	return problems
}

func readOwnSettings(s *settings) ownSettings {
	defer s.reportUnread()
	const mostRetries = 100
	return ownSettings{
		followsChain:   s.optionalFlag("discovery_chain"),
		requestTimeout: s.duration("request_timeout_ms", time.Millisecond),
		connectTimeout: orZero(s.duration("connect_timeout_ms", time.Millisecond)),
		retries:        s.number("retries", mostRetries),
		balancer:       mesh.LoadBalancer{Policy: s.choice("load_balancer", balancerPolicies...)},
		hashHeader:     strings.ToLower(s.token("hash_header")),
		hashCookie:     s.token("hash_cookie"),
		limits:         readLimits(s.block("limits")),
		ejection:       readOutlierDetection(s.block("passive_health_check")),
		check:          readHealthCheck(s.block("active_health_check")),
		sendsSNI:       s.flag("sends_sni"),
	}
}

func hashes(balancer mesh.LoadBalancer) bool {
	return balancer.Policy == "ring_hash" || balancer.Policy == "maglev"
}

// hashPolicies returns what a hashing balancer goes by: the header, else the cookie, else the client's address.
func (s ownSettings) hashPolicies() (policies []mesh.HashPolicy) {
	if !hashes(s.balancer) {
		return nil
	}
	if s.hashHeader != "" {
		policies = append(policies, mesh.HashPolicy{Header: s.hashHeader, Terminal: true})
	}
	if s.hashCookie != "" {
		return append(policies, mesh.HashPolicy{Cookie: s.hashCookie, CookieTTL: new(time.Duration(0)), CookiePath: "/"})
	}
	return append(policies, mesh.HashPolicy{SourceIP: true})
}

// unusedHashProblems reports a header or a cookie that no balancer goes by.
func (own OwnEnvoy) unusedHashProblems() (problems mesh.Problems) {
	hasKey := func(s ownSettings) bool { return s.hashHeader != "" || s.hashCookie != "" }
	anyHashes := hashes(own.defaults.balancer)
	isUnused := false
	for _, override := range own.overrides {
		anyHashes = anyHashes || hashes(override.balancer)
		isUnused = isUnused || hasKey(override.ownSettings) && !hashes(own.settingsOf(override.pattern).balancer)
	}
	if isUnused || hasKey(own.defaults) && !anyHashes {
		problems.Report(mesh.NothingToHash, mesh.AboutKey.Described("hash_header or hash_cookie in node.metadata.xds"),
			"the balancer does not hash, so it is ignored",
			"set load_balancer to ring_hash or maglev")
	}
	return problems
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
