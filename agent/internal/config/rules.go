package config

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

func newDecoder() *rule.Decoder {
	return &rule.Decoder{Hint: homeOf, Otherwise: "remove it, or see docs/agent.md for the keys"}
}

// partialBlock is a block of which only some keys matter.
func partialBlock(known rule.Keys, others rule.Rule) rule.Rule {
	return rule.BlockOr(known, func(string) rule.Rule { return others })
}

// unused is the rule of a Nomad key that Berth can do without.
func unused(d *rule.Decoder, key string, v document.Value) {
	d.Warnf(key, v.At, "%s has no effect in Berth", key)
}

// ignored is unused, for a key of which an operator would ask why it cannot matter.
func ignored(reason string) rule.Rule {
	return func(d *rule.Decoder, key string, v document.Value) {
		d.Warnf(key, v.At, "%s has no effect in Berth: %s", key, reason)
	}
}

// always is the rule of a key that may only say what Berth does anyway.
func always(only, remedy string) rule.Rule {
	return rule.Parsed(func(s string) (string, error) {
		if b, err := strconv.ParseBool(s); err == nil {
			s = strconv.FormatBool(b)
		}
		if !strings.EqualFold(s, only) {
			return "", fmt.Errorf("Berth supports only %s: %s", only, remedy) //nolint:staticcheck // a name
		}
		return s, nil
	}, func(string) {})
}

// absent is the rule of a key that must not be lost silently, but whose
// feature Berth lacks. An empty or false value asks for nothing.
func absent(reason string) rule.Rule {
	return func(d *rule.Decoder, key string, v document.Value) {
		off := v.Shape == document.Scalar && (v.Text == "" || strings.EqualFold(v.Text, "false"))
		if off || v.Shape == document.List && len(v.Elements()) == 0 {
			return
		}
		d.Failf(v.At, "%s is not supported: %s", key, reason)
	}
}
