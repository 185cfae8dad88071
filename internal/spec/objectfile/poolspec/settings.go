package poolspec

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/berth-scheduler/berth/internal/base/suggest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var keys = []string{"network", "addresses", "exclude", "prefix", "gateway", "zone", "reuse_delay"}

// required has an example of each setting that a pool must have.
var required = map[string]string{"network": `"cni/backend"`, "addresses": `["10.60.0.10-10.60.0.40"]`, "prefix": "24"}

func (r *reader) set(pool *structs.IPPool, s setting) {
	switch fold(s.key) {
	case "network":
		pool.Network = r.textOf(s)
	case "addresses":
		pool.Addresses = r.listOf(s)
	case "exclude":
		pool.Exclude = r.listOf(s)
	case "prefix":
		pool.Prefix = parseOf(r, s, "the length of the subnet's mask, such as 24", func(text string) (int, error) {
			return strconv.Atoi(strings.TrimPrefix(text, "/"))
		})
	case "gateway":
		pool.Gateway = parseOf(r, s, `one address, such as "10.60.0.1"`, netip.ParseAddr)
	case "zone":
		pool.Zone = r.textOf(s)
	case "reusedelay":
		pool.ReuseDelay = parseOf(r, s, `a duration with its unit, such as "30s"`, func(text string) (time.Duration, error) {
			if nanoseconds, err := strconv.ParseInt(text, 10, 64); err == nil && s.key == "ReuseDelay" { // as in the API
				return time.Duration(nanoseconds), nil
			}
			return time.ParseDuration(text)
		})
	default:
		r.refuse(s.at, "a pool has no setting %q%s", s.key, didYouMean(s.key, keys, ": it takes "+strings.Join(keys, ", ")))
	}
}

func didYouMean(typed string, known []string, otherwise string) string {
	if meant := suggest.Closest(typed, known); meant != "" {
		return fmt.Sprintf(": did you mean %q?", meant)
	}
	return otherwise
}

// asText reads a literal string or number. Null is empty.
func asText(expression hcl.Expression) (string, bool) {
	value, problems := expression.Value(nil)
	switch {
	case problems.HasErrors():
		return "", false
	case value.IsNull():
		return "", true
	case value.Type() == cty.String:
		return strings.TrimSpace(value.AsString()), true
	case value.Type() == cty.Number:
		return value.AsBigFloat().Text('g', 20), true
	}
	return "", false
}

func (r *reader) textOf(s setting) string {
	text, ok := asText(s.value)
	if !ok {
		r.refuse(s.at, "%s takes one value, with text in double quotes", s.key)
	}
	return text
}

// listOf takes a single value as a list of one.
func (r *reader) listOf(s setting) (list []string) {
	if text, ok := asText(s.value); ok && text == "" {
		return nil
	}
	for _, item := range oneOrMore(s.value) {
		text, ok := asText(item)
		if !ok {
			r.refuse(item.Range(), `%s is a list of text in double quotes, such as ["10.60.0.10-10.60.0.40", "10.60.1.0/28"]`, s.key)
		}
		list = append(list, text)
	}
	return list
}

func parseOf[T any](r *reader, s setting, wanted string, parse func(string) (T, error)) (value T) {
	text := r.textOf(s)
	if text == "" {
		return value
	}
	value, err := parse(text)
	if err != nil {
		r.refuse(s.at, "%s is %s, not %q", s.key, wanted, text)
	}
	return value
}
