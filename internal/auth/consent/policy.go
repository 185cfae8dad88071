package consent

import (
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

const docker = "docker"

var userSettings = map[string]Setting{execspec.Exec: execUsers, execspec.RawExec: rawExecUsers, docker: dockerUsers}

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
	ExecCaps, ExecHostModes []string
	Docker                  dockerconf.Plugin
}

// Attributes states every setting, even an empty one: a node that lacks one is from before it.
func (p Policy) Attributes() Attributes {
	d := p.Docker
	if d.AllowPrivileged { // such a container can take these anyway
		d.AllowNetworks, d.AllowLogDrivers = []string{"*"}, []string{"*"}
	}
	lists := map[Setting][]string{
		allowedDrivers: p.AllowedDrivers, deniedDrivers: p.DeniedDrivers, cniArgs: p.CNIArgs,
		eniGroups: p.SecurityGroups, eniSubnets: p.Subnets, templateFunctions: p.DeniedFunctions,
		execCaps: p.ExecCaps, execHostModes: p.ExecHostModes,
		dockerPrivileged: {strconv.FormatBool(d.AllowPrivileged)}, dockerVolumes: {strconv.FormatBool(d.VolumesEnabled)},
		dockerCaps: d.AllowCaps, dockerRuntimes: d.AllowRuntimes, dockerNetworks: d.AllowNetworks, dockerLogDrivers: d.AllowLogDrivers,
		dockerPids: {strconv.FormatInt(d.PidsLimit, 10)},
	}
	for driver, setting := range userSettings {
		lists[setting] = nil
		if slices.Contains(p.CheckedDrivers, driver) {
			lists[setting] = p.DeniedUsers
		}
	}
	attributes := Attributes{}
	for setting, words := range lists {
		attributes[setting.attribute()] = strings.Join(slices.Compact(slices.Sorted(slices.Values(words))), ",")
	}
	return attributes
}
