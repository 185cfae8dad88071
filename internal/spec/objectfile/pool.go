package objectfile

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// IPPool is the file of `ipam pool apply`.
var IPPool = Kind[structs.IPPool]{
	Syntax: document.HCL2, Block: "pool", Keys: poolKeys, Check: checkPool,
	Computed: []string{"Total", "Used", "Cooling", "Stranded", "Free", "CreateIndex", "ModifyIndex"},
}

func poolKeys(pool *structs.IPPool) rule.Keys {
	text := func(s string) (string, error) { return s, nil }
	prefix := func(s string) (int, error) { return parseWhole(strings.TrimPrefix(s, "/")) }
	return rule.Keys{
		"name": described(&pool.Name, "", text), "network": described(&pool.Network, "", text), "zone": described(&pool.Zone, "", text),
		"addresses": rule.TextList(&pool.Addresses), "exclude": rule.TextList(&pool.Exclude),
		"prefix":  described(&pool.Prefix, "the length of the subnet's mask, such as 24", prefix),
		"gateway": described(&pool.Gateway, `one address, such as "10.60.0.1"`, netip.ParseAddr),
		"reuse_delay": rule.Once(func(d *rule.Decoder, key string, v document.Value) {
			if nanoseconds, err := parseWhole(v.Text); err == nil && key == "ReuseDelay" { // as in the API
				v.Text = time.Duration(nanoseconds).String()
			}
			described(&pool.ReuseDelay, `a duration with its unit, such as "30s"`, time.ParseDuration)(d, key, v)
		}),
	}
}

// parseWhole also takes 16.0 and 3e10, as programs that write JSON may spell a whole number.
func parseWhole(text string) (int, error) {
	number, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strconv.FormatFloat(number, 'f', -1, 64))
}

// described is the rule of a value that may have spaces around it. Its error says what is wanted.
func described[T any](target *T, wanted string, parse func(string) (T, error)) rule.Rule {
	return rule.Set(target, func(text string) (T, error) {
		value, err := parse(strings.TrimSpace(text))
		if err != nil {
			err = fmt.Errorf("%q is not %s", text, wanted)
		}
		return value, err
	})
}

// poolExamples has an example of each key that a pool must have.
var poolExamples = map[string]string{"network": `"cni/backend"`, "addresses": `["10.60.0.10-10.60.0.40"]`, "prefix": "24"}

// checkPool places the pool's first mistake at the key, or the list's item, that has it.
func checkPool(d *rule.Decoder, pool *structs.IPPool, written document.Value) {
	for _, list := range [][]string{pool.Addresses, pool.Exclude} {
		for i := range list {
			list[i] = strings.TrimSpace(list[i])
		}
	}
	wrong, failed := errors.AsType[*ipam.FieldError](ipam.CheckPool(pool))
	if !failed {
		return
	}
	key := rule.Fold(wrong.Field)
	value, isSet := fieldOf(written, key)
	at := cmp.Or(value.At, written.At)
	if i := slices.IndexFunc(value.Items, func(item document.Value) bool { return strings.TrimSpace(item.Text) == wrong.Item }); i >= 0 {
		at = value.Items[i].At
	}
	switch {
	case key == "name": // the message quotes it
		d.Failf(at, "%v", wrong)
	case !isSet && poolExamples[key] != "":
		d.Failf(at, "pool %q needs %s, such as %[2]s = %s", pool.Name, key, poolExamples[key])
	default:
		d.Failf(at, "pool %q: %v", pool.Name, wrong)
	}
}
