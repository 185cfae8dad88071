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

// The settings. Each has a list of words, with commas between them.
const (
	allowedDrivers Setting = "driver.allowlist"
	deniedDrivers  Setting = "driver.denylist"
	cniArgs        Setting = "allow_cni_args"
	eniGroups      Setting = "eni.allow_security_groups"
	eniSubnets     Setting = "eni.allow_subnets"

	templateFunctions Setting = "template.function_denylist"

	execUsers     Setting = "exec.user.denylist"
	execCaps      Setting = "exec.allow_caps"
	execHostModes Setting = "exec.allow_host_modes"
	rawExecUsers  Setting = "raw_exec.user.denylist"

	dockerUsers      Setting = "docker.user.denylist"
	dockerPrivileged Setting = "docker.allow_privileged"
	dockerVolumes    Setting = "docker.volumes.enabled"
	dockerCaps       Setting = "docker.allow_caps"
	dockerRuntimes   Setting = "docker.allow_runtimes"
	dockerNetworks   Setting = "docker.allow_networks"
	dockerLogDrivers Setting = "docker.allow_log_drivers"
	dockerPids       Setting = "docker.pids_limit"
)

const (
	inOptions = " in the agent's client.options"
	inExec    = ` in the agent's plugin "exec" block`
	inENI     = " in the agent's client.eni block"
	inDocker  = ` in the agent's plugin "docker" block`
)

type rule struct {
	permits func(words []string, value string) bool
	remedy  string
	// formerly is the attribute, if any, in which a node of the first release says the same.
	formerly string
}

var userRule = rule{permits: unlisted, remedy: `take the user out of "user.denylist"` + inOptions}

var rules = map[Setting]rule{
	allowedDrivers: {permits: listedIfAny, remedy: `add the driver to "driver.allowlist"` + inOptions},
	deniedDrivers:  {permits: unlisted, remedy: `take the driver out of "driver.denylist"` + inOptions},
	cniArgs:        {permits: Matches, remedy: "add it to allow_cni_args in the agent's client block"},
	eniGroups:      {permits: Matches, remedy: "add it to allow_security_groups" + inENI},
	eniSubnets:     {permits: Matches, remedy: "add it to allow_subnets" + inENI},

	templateFunctions: {permits: unmatched, remedy: "take it out of function_denylist in the agent's client.template block"},

	execUsers: userRule, rawExecUsers: userRule, dockerUsers: userRule,

	execCaps:      {permits: listedOrAll, remedy: "add it to allow_caps" + inExec},
	execHostModes: {permits: slices.Contains[[]string], remedy: `add "pid" or "ipc" to allow_host_modes` + inExec},

	dockerPrivileged: {permits: enabled, remedy: "set allow_privileged = true" + inDocker, formerly: "driver.docker.privileged.enabled"},
	dockerVolumes:    {permits: enabled, remedy: "set volumes { enabled = true }" + inDocker, formerly: "driver.docker.volumes.enabled"},
	dockerCaps:       {permits: listedOrAll, remedy: "add it to allow_caps" + inDocker},
	dockerRuntimes:   {permits: slices.Contains[[]string], remedy: "add it to allow_runtimes" + inDocker},
	dockerNetworks:   {permits: Matches, remedy: "add it to allow_networks" + inDocker},
	dockerLogDrivers: {permits: Matches, remedy: "add it to allow_log_drivers" + inDocker},
	dockerPids:       {permits: withinLimit, remedy: "raise pids_limit" + inDocker},
}

func enabled(words []string, _ string) bool       { return slices.Contains(words, "true") }
func unlisted(words []string, value string) bool  { return !slices.Contains(words, value) }
func unmatched(words []string, value string) bool { return !Matches(words, value) }

func listedIfAny(words []string, value string) bool {
	return len(words) == 0 || slices.Contains(words, value)
}

func listedOrAll(words []string, value string) bool {
	return slices.Contains(words, value) || slices.Contains(words, "all")
}

func withinLimit(words []string, value string) bool {
	limit, _ := strconv.Atoi(strings.Join(words, ""))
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
func (s Setting) Remedy() string { return rules[s].remedy }

// Need is one thing of a node's that a job asks for.
type Need struct {
	Setting Setting
	// What names it as the job does, such as `pid_mode = "host"`.
	What string
	// New is set if the first release gave it to any job.
	New   bool
	value string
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
		if need.New || rule.formerly == "" {
			return true
		}
		list = a[rule.formerly]
	}
	return rule.permits(strings.FieldsFunc(list, func(r rune) bool { return r == ',' }), need.value)
}
