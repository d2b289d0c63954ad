package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// maxRateRules bounds the rules of a limit, since a request passes a filter for each.
const maxRateRules = 32

// rateLimitConfig is xds_rate_limit.
type rateLimitConfig struct {
	mesh.RateLimit
	httpOnly bool
}

func aboutRateLimit() mesh.Subject { return mesh.AboutKey.Described("the rate limit") }

// asRateLimitConfig gives Consul's RateLimits the form of xds_rate_limit. They leave a TCP service alone.
func asRateLimitConfig(limits *api.RateLimits) map[string]any {
	if limits == nil {
		return nil
	}
	var rules []any
	for _, route := range limits.InstanceLevel.Routes {
		rules = append(rules, map[string]any{
			"path_exact":          route.PathExact,
			"path_prefix":         route.PathPrefix,
			"path_regex":          route.PathRegex,
			"requests_per_second": route.RequestsPerSecond,
			"burst":               route.RequestsMaxBurst,
		})
	}
	return map[string]any{
		"requests_per_second": limits.InstanceLevel.RequestsPerSecond,
		"burst":               limits.InstanceLevel.RequestsMaxBurst,
		"rules":               rules,
		"http_only":           true,
	}
}

// withoutCopiedLimit returns a registration's config without an agent's copy of the limit in proxy-defaults. The agent
// does not know that RateLimits win over that.
func withoutCopiedLimit(own, global map[string]any) map[string]any {
	const key = "xds_rate_limit"
	if central := lookUp(global, key); central == nil || fmt.Sprint(central) != fmt.Sprint(lookUp(own, key)) {
		return own
	}
	own = maps.Clone(own)
	maps.DeleteFunc(own, func(spelled string, _ any) bool { return foldKey(spelled) == foldKey(key) })
	return own
}

func readRateLimit(s *settings) (config rateLimitConfig) {
	if s == nil {
		return config
	}
	defer s.reportUnread()
	config.Overall = readAllowance(s)
	config.httpOnly = s.flag("http_only")
	for i, block := range s.blocks("rules", "rule") {
		rule, err := readRateRule(block)
		if i >= maxRateRules {
			err = fmt.Errorf("a limit has at most %d rules", maxRateRules)
		}
		if err != nil {
			s.problems.Report(mesh.InvalidRateLimit, aboutRateLimit(),
				fmt.Sprintf("rule %d is ignored: %v", i+1, err),
				"correct the rule, or remove it")
		} else {
			config.Rules = append(config.Rules, rule)
		}
	}
	return config
}

func readAllowance(s *settings) mesh.Allowance {
	rate, burst := s.count("requests_per_second"), s.count("burst")
	if rate > 0 {
		return mesh.Allowance{PerSecond: rate, Burst: cmp.Or(burst, rate)}
	}
	if burst > 0 {
		s.problems.Report(mesh.InvalidRateLimit, aboutRateLimit(),
			"a burst without requests_per_second limits nothing",
			"set requests_per_second")
	}
	return mesh.Allowance{}
}

func readRateRule(s *settings) (mesh.RateRule, error) {
	defer s.reportUnread()
	path, err := permissionMatch(api.IntentionHTTPPermission{
		PathExact:  s.text("path_exact"),
		PathPrefix: s.text("path_prefix"),
		PathRegex:  s.text("path_regex"),
	})
	rule := mesh.RateRule{Path: path, Caller: mesh.Caller{Name: s.text("caller")}, Allowance: readAllowance(s)}
	switch {
	case err != nil:
		return rule, err
	case rule.PerSecond == 0:
		return rule, errors.New("it has no requests_per_second")
	case !path.HasPath() && rule.Caller.Name == "":
		return rule, errors.New("it has neither a path nor a caller")
	case path.PathExact+path.PathPrefix != "" && !strings.HasPrefix(path.PathExact+path.PathPrefix, "/"):
		return rule, errors.New("its path does not start with a slash")
	}
	return rule, nil
}

// rateLimit returns as much of the proxy's limit as holds on a chain with a protocol.
func (p *registered) rateLimit(protocol mesh.Protocol, problems *mesh.Problems) (limit mesh.RateLimit) {
	config := p.config.rateLimit
	if protocol.IsHTTP() {
		for _, rule := range config.Rules {
			if rule.Caller.Name != "" {
				rule.Caller.TrustDomain = p.consul.roots.TrustDomain
			}
			if rule.Path.HasPath() {
				limit.Detours = cmp.Or(limit.Detours, detourPath)
			}
			if rule.Path.PathRegex != "" {
				limit.Detours = detourPath + "|" + needlessEscape
			}
			if rule.Caller.Name == "" || p.tellsCallersApart(rule.Caller.Name, problems) {
				limit.Rules = append(limit.Rules, rule)
			}
		}
	} else if config.httpOnly {
		return limit
	} else if len(config.Rules) > 0 {
		problems.Report(mesh.InvalidRateLimit, aboutRateLimit(),
			"its rules need HTTP, so on TCP only requests_per_second holds, for new connections",
			"set the protocol to http, or http_only to true")
	}
	limit.Overall = config.Overall
	return limit
}

// tellsCallersApart reports whether the proxy can apply a rule for a caller.
func (p *registered) tellsCallersApart(caller string, problems *mesh.Problems) bool {
	switch {
	case p.Service.Kind != api.ServiceKindConnectProxy && p.Service.Kind != api.ServiceKindTerminatingGateway:
		problems.Report(mesh.InvalidRateLimit, aboutRateLimit(),
			"this gateway's clients are no services of this mesh, so the rules with a caller are ignored",
			"remove those rules")
		return false
	case caller == mesh.EachCaller && p.profile == mesh.ClassicEnvoy:
		problems.Report(mesh.NeedsCurrentEnvoy, aboutRateLimit(),
			"an Envoy before 1.34 has no allowance for each caller, so the rules with the caller * are ignored",
			"name the callers, or upgrade Envoy")
		return false
	}
	if spelling, differs := otherSpelling(p.consul, mesh.Local(caller)); differs {
		problems.Report(mesh.MisspelledSource, aboutRateLimit(),
			fmt.Sprintf("the service is spelled %q, so the caller %q never matches it", spelling, caller),
			"write the caller with that spelling")
	}
	return true
}
