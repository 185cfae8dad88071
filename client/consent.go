package client

import (
	"slices"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

// Restrictions are the node's say in what the tasks of any driver may have.
type Restrictions struct {
	// AllowedDrivers is empty if all are.
	AllowedDrivers, DeniedDrivers []string
	// DeniedUsers are those that no task of the CheckedDrivers may run as. Nil means root, and exec.
	DeniedUsers, CheckedDrivers []string
	// DeniedEnv has variables of the agent's that no task inherits, beside the tokens and keys that none ever does.
	DeniedEnv []string
	// AllowedCNIArgs has patterns of the guarded arguments that jobs may pass, such as "MAC" or "K8S_*".
	AllowedCNIArgs []string
}

// consent states what the node allows, for the scheduler and for its own runners.
func (c Config) consent() consent.Attributes {
	r := c.Restrictions
	policy := consent.Policy{
		AllowedDrivers: r.AllowedDrivers, DeniedDrivers: r.DeniedDrivers, CNIArgs: r.AllowedCNIArgs,
		SecurityGroups: c.ENI.AllowSecurityGroups, Subnets: c.ENI.AllowSubnets, DeniedFunctions: c.Templates.Denied,
		DeniedUsers: withOtherNames(orDefault(r.DeniedUsers, "root")), CheckedDrivers: orDefault(r.CheckedDrivers, execspec.Exec),
	}
	hostModes := slices.Clone(c.Exec.AllowHostModes)
	for kind, mode := range map[string]string{"pid": c.Exec.PIDMode, "ipc": c.Exec.IPCMode} {
		if mode == execspec.ModeHost {
			hostModes = append(hostModes, kind)
		}
	}
	var plugin dockerconf.Plugin
	if c.Docker != nil {
		plugin = *c.Docker
	}
	policy.Drivers = []consent.Values{plugin.Consent(), execspec.Consent(orDefault(c.Exec.AllowCaps, capability.Defaults()...), hostModes)}
	return policy.Attributes()
}

// orDefault keeps a list that is set, even to nothing.
func orDefault(list []string, usual ...string) []string {
	if list == nil {
		return usual
	}
	return list
}

// withOtherNames adds each user's number, or name.
func withOtherNames(users []string) []string {
	all := slices.Clone(users)
	for _, name := range users {
		if account, err := allocdir.LookupUser(name); err == nil {
			all = append(all, account.Username, account.Uid)
		}
	}
	return all
}
