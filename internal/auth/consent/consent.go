// Package consent is the rule for what a job may have of a node's. A node states its Policy
// in attributes. The scheduler holds a job's Needs against them, and the node does so again
// before each start, when every reference has its value.
package consent

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Setting names a part of a node's policy. Its attribute is "consent." and that name.
type Setting string

// Rule is what a setting means. The value of every setting is a list, with commas between its items.
type Rule struct {
	Permits func(list []string, value string) bool
	// Remedy says how a node's operator consents.
	Remedy string
	// Formerly is the attribute, if any, in which a node of the first release says the same.
	Formerly string
}

var rules = map[Setting]Rule{}

// Define adds a setting. Drivers call it to initialize their package's variables.
func Define(name string, rule Rule) Setting {
	rules[Setting(name)] = rule
	return Setting(name)
}

// DefineUsers adds the setting that lists the users that a driver's tasks may not run as.
func DefineUsers(driver string) Setting {
	return Define(driver+usersSuffix, Rule{Permits: unlisted, Remedy: `take the user out of "user.denylist"` + inOptions})
}

const (
	usersSuffix = ".user.denylist"
	inOptions   = " in the agent's client.options"
	inENI       = " in the agent's client.eni block"
)

var (
	allowedDrivers = Define("driver.allowlist", Rule{Permits: listedIfAny, Remedy: `add the driver to "driver.allowlist"` + inOptions})
	deniedDrivers  = Define("driver.denylist", Rule{Permits: unlisted, Remedy: `take the driver out of "driver.denylist"` + inOptions})
	cniArgs        = Define("allow_cni_args", Rule{Permits: Matches, Remedy: "add it to allow_cni_args in the agent's client block"})
	eniGroups      = Define("eni.allow_security_groups", Rule{Permits: Matches, Remedy: "add it to allow_security_groups" + inENI})
	eniSubnets     = Define("eni.allow_subnets", Rule{Permits: Matches, Remedy: "add it to allow_subnets" + inENI})

	templateFunctions = Define("template.function_denylist", Rule{
		Permits: unmatched, Remedy: "take it out of function_denylist in the agent's client.template block",
	})
)

// Enabled permits everything if the setting is true.
func Enabled(list []string, _ string) bool { return slices.Contains(list, "true") }

func unlisted(list []string, value string) bool  { return !slices.Contains(list, value) }
func unmatched(list []string, value string) bool { return !Matches(list, value) }

func listedIfAny(list []string, value string) bool {
	return len(list) == 0 || slices.Contains(list, value)
}

// ListedOrAll permits what is listed, or everything if "all" is.
func ListedOrAll(list []string, value string) bool {
	return slices.Contains(list, value) || slices.Contains(list, "all")
}

// WithinLimit permits a number up to the setting's, where 0 is no limit.
func WithinLimit(list []string, value string) bool {
	limit, _ := strconv.Atoi(strings.Join(list, ""))
	asked, _ := strconv.Atoi(value)
	return limit == 0 || asked <= limit
}

// Matches reports whether a name fits any of the patterns, in which * stands for any text.
func Matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, name)
		return matches || pattern == "*" // a plugin's name has slashes
	})
}

func (s Setting) attribute() string { return "consent." + string(s) }

// Remedy says how a node's operator consents.
func (s Setting) Remedy() string { return rules[s].Remedy }

// Need is one thing of a node's that a job asks for.
type Need struct {
	Setting Setting
	// What names it as the job does, such as `pid_mode = "host"`.
	What string
	// New is set if the first release gave it to any job.
	New bool
	// Value is what the setting must permit.
	Value string
	// DecidedByStart is set if the start of Value settles the need, whatever a reference after it stands for.
	DecidedByStart bool
}

// Error says that a node has not consented to it.
func (n *Need) Error() string {
	return fmt.Sprintf("%s is not allowed on this node: %s", n.What, n.Setting.Remedy())
}

// Attributes are a node's. Those that state its policy are enough.
type Attributes map[string]string

// Refusal returns the first need that the node has not consented to, or nil.
func (a Attributes) Refusal(needs []Need) *Need {
	for i := range needs {
		if !a.permit(&needs[i]) {
			return &needs[i]
		}
	}
	return nil
}

// permit leaves what an older node does not report to that node, whose operator
// has no key to consent with: its jobs must go on while the cluster is upgraded.
func (a Attributes) permit(need *Need) bool {
	rule := rules[need.Setting]
	list, reported := a[need.Setting.attribute()]
	if !reported {
		if need.New || rule.Formerly == "" {
			return true
		}
		list = a[rule.Formerly]
	}
	return rule.Permits(strings.FieldsFunc(list, func(r rune) bool { return r == ',' }), need.Value)
}
