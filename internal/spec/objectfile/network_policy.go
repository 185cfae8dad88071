package objectfile

import (
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/pattern"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Every node holds every policy, and works through its lists for each peer.
const (
	maxPolicyRules       = 256  // in each direction
	maxRuleItems         = 1024 // in a list
	maxPolicyDescription = 1024
)

// NetworkPolicy is the file of `network policy apply`, and the body of its routes.
// A key that is left out widens a policy, so one that is there but empty is refused.
var NetworkPolicy = Kind[structs.NetworkPolicy]{
	Syntax: document.HCL2, Block: "policy", Scope: "namespace", Keys: policyKeys, Check: checkPolicy,
	Computed: []string{"CreateIndex", "ModifyIndex"},
}

var plainName = pattern.NewLazy(`^[a-zA-Z0-9_-]{1,128}$`)

func policyKeys(policy *structs.NetworkPolicy) rule.Keys {
	return rule.Keys{
		"name": rule.Text(&policy.Name), "description": rule.Text(&policy.Description),
		"namespace": namespaceName(&policy.Namespace, false), "job": selector(&policy.Job), "group": selector(&policy.Group),
		"ingress": networkRules(&policy.Ingress), "egress": networkRules(&policy.Egress),
	}
}

func checkPolicy(d *rule.Decoder, policy *structs.NetworkPolicy, written document.Value) {
	switch {
	case !plainName.MatchString(policy.Name):
		d.Failf(written.At, "%q cannot name a policy: use up to 128 letters, digits, dashes and underscores", policy.Name)
	case len(policy.Ingress)+len(policy.Egress) == 0:
		d.Failf(written.At, "policy %q has no ingress or egress block, and would limit nothing: to let nobody in, write ingress {}", policy.Name)
	case max(len(policy.Ingress), len(policy.Egress)) > maxPolicyRules:
		d.Failf(written.At, "policy %q has more than %d rules for one direction: split it", policy.Name, maxPolicyRules)
	case len(policy.Description) > maxPolicyDescription:
		d.Failf(written.At, "the description of policy %q is longer than %d bytes", policy.Name, maxPolicyDescription)
	}
}

// filled is the rule of a single value that may have spaces around it, and cannot be empty.
func filled(store func(d *rule.Decoder, key string, v document.Value)) rule.Rule {
	return rule.Once(func(d *rule.Decoder, key string, v document.Value) {
		v.Text = strings.TrimSpace(v.Text)
		switch {
		case v.Shape != document.Scalar:
			d.Failf(v.At, "%s takes a single name, not a list or a block: write a block for each", key)
		case v.Text == "":
			d.Failf(v.At, "%s is empty: give it a name, or leave it out", key)
		default:
			store(d, key, v)
		}
	})
}

func namespaceName(target *string, mayBeAny bool) rule.Rule {
	return filled(func(d *rule.Decoder, key string, v document.Value) {
		switch isAny := v.Text == structs.AnyNamespace; {
		case isAny && !mayBeAny:
			d.Failf(v.At, "%s: a policy covers one namespace: write a policy for each", key)
		case !isAny && !plainName.MatchString(v.Text):
			d.Failf(v.At, "%s: no namespace can be named %q", key, v.Text)
		}
		*target = v.Text
	})
}

func selector(target *string) rule.Rule {
	return filled(func(d *rule.Decoder, key string, v document.Value) {
		if strings.Contains(v.Text, "*") {
			d.Failf(v.At, "%s takes no wildcard, as in %q: leave it out to name them all", key, v.Text)
		}
		*target = v.Text
	})
}

func networkRules(target *[]structs.NetworkRule) rule.Rule {
	return func(d *rule.Decoder, key string, v document.Value) {
		if len(v.Elements()) == 0 {
			d.Failf(v.At, "%s is an empty list, which would limit nothing: leave it out or, to let nothing pass, write one empty block", key)
		}
		for _, block := range v.Elements() {
			var r structs.NetworkRule
			rule.Block(rule.Keys{
				"namespace": namespaceName(&r.Namespace, true), "job": selector(&r.Job), "group": selector(&r.Group),
				"cidrs": listOf(&r.CIDRs, parseCIDR), "ports": listOf(&r.Ports, parsePort),
			})(d, key, block)
			for _, field := range block.Fields {
				if field.Shape == document.Null {
					d.Failf(field.At, "%s.%s is null: give it a value, or leave it out", key, field.Name)
				}
			}
			if r.NamesAllocations() && len(r.CIDRs) > 0 {
				d.Failf(block.At, "an %s block names either allocations or cidrs: write a block for each", strings.ToLower(key))
			}
			slices.Sort(r.Ports)
			*target = append(*target, r)
		}
	}
}

// listOf is the rule of a list that cannot be empty. It drops repeats. parse returns what is wrong with an item, if anything.
func listOf[T comparable](target *[]T, parse func(string) (T, string)) rule.Rule {
	return rule.Once(func(d *rule.Decoder, key string, v document.Value) {
		items := v.Elements()
		if len(items) == 0 || len(items) > maxRuleItems {
			d.Failf(v.At, "%s has %d items: list from 1 to %d, or leave it out", key, len(items), maxRuleItems)
			return
		}
		for _, item := range items {
			switch parsed, problem := parse(strings.TrimSpace(item.Text)); {
			case item.Shape != document.Scalar:
				d.Failf(item.At, "%s is a list of single values", key)
			case problem != "":
				d.Failf(item.At, "%s: %q %s", key, item.Text, problem)
			case !slices.Contains(*target, parsed):
				*target = append(*target, parsed)
			}
		}
	})
}

func parsePort(text string) (port uint16, problem string) {
	number, err := parseWhole(text)
	if err != nil || number < 1 || number > math.MaxUint16 {
		return 0, "is not a port: list numbers from 1 to 65535, such as [80, 443]"
	}
	return uint16(number), ""
}

func parseCIDR(text string) (cidr netip.Prefix, problem string) {
	cidr, err := netip.ParsePrefix(text)
	if address, notBare := netip.ParseAddr(text); notBare == nil && address.Zone() == "" {
		cidr, err = netip.PrefixFrom(address, address.BitLen()), nil
	}
	switch {
	case err != nil || cidr.Addr().Is4In6():
		return cidr, `is not a range of addresses such as "10.0.0.0/8", or one address`
	case cidr != cidr.Masked():
		return cidr, "has bits beyond its mask: write " + cidr.Masked().String() + " for the range, or " + cidr.Addr().String() + " alone"
	}
	return cidr, ""
}
