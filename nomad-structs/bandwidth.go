package structs

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// AttributeShapes is "true" on a node whose kernel can limit an allocation's bandwidth.
const AttributeShapes = "network.bandwidth"

// Bandwidth is what a network reserves of its node's link, and may use at most. An empty rate has no limit.
type Bandwidth struct {
	Ingress string `hcl:"ingress"`
	Egress  string `hcl:"egress"`
}

// Rates are in bits a second. Zero has no limit.
type Rates struct{ Ingress, Egress int64 }

const minRate, maxRate = 64e3, 1e12

var (
	rateForm  = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([kmg]?)bit(?:/s)?$`)
	rateUnits = map[string]float64{"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
)

// parseRate has no unit "Mbps", which is megabytes to tc and megabits to most people.
func parseRate(text string) (int64, error) {
	if text == "" {
		return 0, nil
	}
	parts := rateForm.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return 0, fmt.Errorf("%q is not a rate: write kbit, Mbit or Gbit after a number, as in \"200Mbit\"", text)
	}
	number, _ := strconv.ParseFloat(parts[1], 64) // Too many digits give infinity.
	rate := math.Round(number * rateUnits[parts[2]])
	if rate < minRate || rate > maxRate {
		return 0, fmt.Errorf("the rate %q must be from 64kbit to 1000Gbit", text)
	}
	return int64(rate), nil
}

// Rates returns those of a valid block, which may be nil.
func (b *Bandwidth) Rates() (rates Rates) {
	if b != nil {
		rates.Ingress, _ = parseRate(b.Ingress)
		rates.Egress, _ = parseRate(b.Egress)
	}
	return rates
}

func (b *Bandwidth) validate(v *validator, network *NetworkResource) {
	if network.Mode == NetworkModeHost || network.Mode == NetworkModeNone {
		v.reportf(b, "bandwidth needs an interface of the allocation's own, which mode %q lacks: use bridge, eni or cni/<name>", network.Mode)
	}
	if *b == (Bandwidth{}) {
		v.reportf(b, "a bandwidth block needs ingress, egress or both")
	}
	for _, rate := range []*string{&b.Ingress, &b.Egress} {
		if _, err := parseRate(*rate); err != nil {
			v.reportf(rate, "%v", err)
		}
	}
}
