package edit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

// The check files hold what Consul refuses. Each error is a Refusal. A rule that is in doubt is left out.

const (
	maxPort      = 65535
	maxMetaPairs = 64
	maxMetaKey   = 128
	maxMetaValue = 512
)

// checkEntry judges an entry by itself.
func checkEntry(entry api.ConfigEntry) error {
	if entry == nil {
		return nil
	}
	return firstError(checkMeta(entry.GetMeta()), checkFields(entry))
}

func checkFields(entry api.ConfigEntry) error {
	switch entry := entry.(type) {
	case *api.ProxyConfigEntry:
		return refuseIf(entry.Name != api.ProxyConfigGlobal, `the Name of proxy-defaults must be "global"`)
	case *api.ServiceConfigEntry:
		return checkServiceDefaults(entry)
	case *api.ServiceRouterConfigEntry:
		return numbered("route", entry.Routes, checkRoute)
	case *api.ServiceSplitterConfigEntry:
		return checkSplitter(entry)
	case *api.ServiceResolverConfigEntry:
		return checkResolver(entry)
	case *api.ServiceIntentionsConfigEntry:
		return checkIntentions(entry)
	case *api.IngressGatewayConfigEntry:
		return checkIngress(entry)
	case *api.TerminatingGatewayConfigEntry:
		return checkTerminating(entry)
	case *api.MeshConfigEntry:
		return checkMesh(entry)
	case *api.ExportedServicesConfigEntry:
		return checkExports(entry)
	}
	return nil
}

func checkMeta(meta map[string]string) error {
	return firstError(
		refuseIf(len(meta) > maxMetaPairs, "Meta has more than %d keys", maxMetaPairs),
		eachKey(meta, func(key, value string) error {
			return firstError(
				refuseIf(len(key) > maxMetaKey, "a key of Meta is longer than %d bytes", maxMetaKey),
				refuseIf(len(value) > maxMetaValue, "the Meta of %s is longer than %d bytes", shownKey(key), maxMetaValue),
			)
		}),
	)
}

func refuseIf(refused bool, format string, args ...any) error {
	if refused {
		return fmt.Errorf(format, args...)
	}
	return nil
}

func firstError(errs ...error) error { return cmp.Or(errs...) }

// each returns the first error of a check.
func each[T any](items []T, check func(T) error) error {
	for _, item := range items {
		if err := check(item); err != nil {
			return err
		}
	}
	return nil
}

func eachKey[V any](values map[string]V, check func(string, V) error) error {
	return each(slices.Sorted(maps.Keys(values)), func(key string) error { return check(key, values[key]) })
}

// numbered is each for items that have no name.
func numbered[T any](noun string, items []T, check func(T) error) error {
	for i, item := range items {
		if err := check(item); err != nil {
			return within(err, "%s %d", noun, i+1)
		}
	}
	return nil
}

// within says which part of an entry an error is about.
func within(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("in %s, %w", fmt.Sprintf(format, args...), err)
}

// unique refuses two items that have one description. Those with none are passed over.
func unique[T any](items []T, describe func(T) string) error {
	seen := map[string]bool{}
	return each(items, func(item T) error {
		text := describe(item)
		err := refuseIf(seen[text], "%s is given twice", text)
		seen[text] = text != ""
		return err
	})
}

// oneOf takes an unset value too.
func oneOf[S ~string](field string, value S, allowed ...string) error {
	return refuseIf(value != "" && !slices.Contains(allowed, string(value)),
		"%s is %q, but must be one of %s", field, value, strings.Join(allowed, ", "))
}

// countSet counts the strings that are not empty.
func countSet(values ...string) (count int) {
	for _, value := range values {
		if value != "" {
			count++
		}
	}
	return count
}

// ifSet lets countSet count a flag.
func ifSet(flag bool) string {
	if flag {
		return "true"
	}
	return ""
}

func isPort(port int) bool { return port > 0 && port <= maxPort }
