package consent

import (
	"maps"
	"slices"
	"strings"
)

// Policy is what a node's operator has consented to, with the defaults filled in.
type Policy struct {
	// AllowedDrivers is empty if all are.
	AllowedDrivers, DeniedDrivers []string
	// DeniedUsers has names and numbers. It binds the tasks of CheckedDrivers.
	DeniedUsers, CheckedDrivers []string
	CNIArgs                     []string
	// DeniedFunctions has patterns of what templates may not call.
	DeniedFunctions []string
	// SecurityGroups and Subnets are those that an ENI may have besides the node's own.
	SecurityGroups, Subnets []string
	// Drivers has the settings that the drivers define.
	Drivers []Values
}

// Values gives settings their lists.
type Values map[Setting][]string

// Attributes states every setting, even an empty one: a node that lacks one is from before it.
func (p Policy) Attributes() Attributes {
	lists := Values{
		allowedDrivers: p.AllowedDrivers, deniedDrivers: p.DeniedDrivers, cniArgs: p.CNIArgs,
		eniGroups: p.SecurityGroups, eniSubnets: p.Subnets, templateFunctions: p.DeniedFunctions,
	}
	for _, values := range p.Drivers {
		maps.Copy(lists, values)
	}
	for _, driver := range p.CheckedDrivers {
		lists[Setting(driver+usersSuffix)] = p.DeniedUsers
	}
	attributes := Attributes{}
	for setting := range rules {
		attributes[setting.attribute()] = strings.Join(slices.Compact(slices.Sorted(slices.Values(lists[setting]))), ",")
	}
	return attributes
}
