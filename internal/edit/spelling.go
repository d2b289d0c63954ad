package edit

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/xds/xds/internal/resolve"
)

// maxShownKey is above the length of any real key. A longer one may be a stray line of a private key.
const maxShownKey = 48

func shownKey(key string) string {
	if len(key) > maxShownKey {
		return "a very long key"
	}
	return strconv.Quote(key)
}

// didYouMean returns the end of a sentence, or "".
func didYouMean(typed string, candidates []string) string {
	const longestName = 256
	if len(typed) > longestName {
		return ""
	}
	if nearest := resolve.Nearest(typed, candidates); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	return ""
}

// field is a field of a struct, with the keys under which Consul takes it in any letter case. The first is the usual
// one.
type field struct {
	reflect.StructField
	entryKeys   []string
	serviceKeys []string
}

// fieldsByType caches fieldsOf.
var fieldsByType sync.Map

// fieldsOf returns the fields of a struct, by each of their folded keys.
func fieldsOf(t reflect.Type) map[string]*field {
	if cached, ok := fieldsByType.Load(t); ok {
		return cached.(map[string]*field)
	}
	fields := map[string]*field{}
	for _, visible := range reflect.VisibleFields(t) {
		if !visible.IsExported() || visible.Anonymous {
			continue
		}
		inJSON, _, _ := strings.Cut(visible.Tag.Get("json"), ",")
		aliases := strings.FieldsFunc(visible.Tag.Get("alias")+","+inJSON, func(r rune) bool { return r == ',' })
		f := &field{
			StructField: visible,
			entryKeys:   append([]string{visible.Name}, aliases...),
			serviceKeys: append([]string{snakeCase(visible.Name)}, aliases...),
		}
		for _, key := range f.entryKeys {
			fields[foldKey(key)] = f
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}

// fieldFor returns the field that a key stands for, or reports the key and returns nil.
func (d *decoder) fieldFor(m member, t reflect.Type) *field {
	f := fieldsOf(t)[foldKey(m.key)]
	if f == nil {
		d.fail(m.line, "%s is not a known key here%s", shownKey(m.key), didYouMean(m.key, keysLike(m.key, t)))
		return nil
	}
	taken := f.entryKeys
	if d.snakeCase {
		taken = f.serviceKeys
	}
	if !slices.ContainsFunc(taken, func(key string) bool { return strings.EqualFold(key, m.key) }) {
		d.noteSpelling(m.line, shownKey(m.key), taken[0])
	}
	return f
}

func (d *decoder) noteSpelling(line int, shown, clean string) {
	d.note(line, "%s is read as %q; write that, since Consul may refuse or ignore this spelling", shown, clean)
}

// keysLike returns the keys of a struct, in the style of a typed one.
func keysLike(typed string, t reflect.Type) (keys []string) {
	for _, f := range fieldsOf(t) {
		if typed == strings.ToLower(typed) {
			keys = append(keys, f.serviceKeys[0])
		} else {
			keys = append(keys, f.Name)
		}
	}
	slices.Sort(keys)
	return keys
}

var wordBoundary = regexp.MustCompile(`([a-z])([A-Z])|([A-Z])([A-Z][a-z])`)

func snakeCase(name string) string {
	return strings.ToLower(wordBoundary.ReplaceAllString(name, "${1}${3}_${2}${4}"))
}

var (
	protocols   = []string{"tcp", "http", "http2", "grpc"}
	tlsVersions = []string{"TLS_AUTO", "TLSv1_0", "TLSv1_1", "TLSv1_2", "TLSv1_3"}
	httpMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"}
	policies    = []string{"random", "round_robin", "least_request", "ring_hash", "maglev"}
	hashFields  = []string{"header", "cookie", "query_parameter"}
	retryOn     = []string{
		"5xx", "gateway-error", "reset", "connect-failure", "envoy-ratelimited", "retriable-4xx", "refused-stream",
		"cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable",
	}
)

// enumerations holds the clean spellings of the values of fields, by the fields' names.
var enumerations = map[string][]string{
	"Action":                     {"allow", "deny"},
	"BalanceInboundConnections":  {"exact_balance"},
	"BalanceOutboundConnections": {"exact_balance"},
	"DestinationType":            {"service", "prepared_query"},
	"Field":                      hashFields,
	"Kind":                       slices.Concat(entryKinds(), serviceKinds),
	"Match":                      {"exact", "prefix", "suffix", "present", "regex"},
	"MaxVersion":                 tlsVersions,
	"Method":                     httpMethods,
	"Methods":                    httpMethods,
	"MinVersion":                 tlsVersions,
	"Mode":                       {"none", "local", "remote", "direct", "transparent", "failover", "sequential"},
	"MutualTLSMode":              {"strict", "permissive"},
	"Policy":                     policies,
	"Protocol":                   protocols,
	"RetryOn":                    retryOn,
	"Status":                     {"passing", "warning", "critical"},
	"TLSMaxVersion":              tlsVersions,
	"TLSMinVersion":              tlsVersions,
	"Type":                       {"consul", "file", "stderr", "stdout"},
}

// anyCase holds the fields that Consul itself takes in any letter case.
var anyCase = []string{
	"ServiceConfigEntry.Protocol",
	"UpstreamConfig.Protocol",
	"IngressListener.Protocol",
	"APIGatewayListener.Protocol",
	"ServiceRouteHTTPMatch.Methods",
	"IntentionHTTPPermission.Methods",
}

// respell gives an enumerated value its clean spelling.
func (d *decoder) respell(m member, value reflect.Value) {
	_, name, _ := strings.Cut(m.field, ".")
	for _, clean := range enumerations[name] {
		if value.String() == clean || !strings.EqualFold(value.String(), clean) {
			continue
		}
		if !slices.Contains(anyCase, m.field) {
			d.noteSpelling(m.line, strconv.Quote(value.String()), clean)
		}
		value.SetString(clean)
	}
}
