package fingerprint

import (
	"fmt"
	"strconv"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// WithPinnableCores returns c for an agent that can pin tasks to the given cores, or, for a reason, to none.
// It refuses settings that the agent could not obey.
func (c Config) WithPinnableCores(cores structs.CoreSet, whyNone error) (Config, error) {
	c.pinnableCores = cores
	switch unknown := c.ReservableCores.Without(cores); {
	case len(c.ReservableCores)+len(c.Reserved.Cores) == 0:
	case whyNone != nil:
		return c, fmt.Errorf("reservable_cores and reserved.cores need root and writable cpuset cgroups: %w", whyNone)
	case len(unknown) > 0:
		return c, fmt.Errorf("reservable_cores has %s, but the agent can use only the cores %s", unknown, cores)
	case len(c.TaskCores()) == 0:
		return c, fmt.Errorf("reserved.cores leaves tasks none of the cores %s: reserve fewer", c.reservableCores())
	}
	return c, nil
}

// TaskCores returns the cores that the node offers to tasks.
func (c Config) TaskCores() structs.CoreSet { return c.reservableCores().Without(c.Reserved.Cores) }

func (c Config) reservableCores() structs.CoreSet {
	if len(c.ReservableCores) > 0 {
		return c.ReservableCores
	}
	return c.pinnableCores
}

// offerCores lists the node's cores. Those that the configuration keeps from tasks take their part of the CPU with them.
func (c Config) offerCores(node *structs.Node) {
	has, reserved := &node.NodeResources.Cpu, &node.ReservedResources.Cpu
	if has.TotalCpuCores == 0 {
		return
	}
	has.ReservableCpuCores = c.reservableCores()
	reserved.ReservedCpuCores = c.Reserved.Cores
	node.Attributes["cpu.reservablecores"] = strconv.Itoa(len(has.ReservableCpuCores))
	if len(has.ReservableCpuCores) > 0 && len(c.ReservableCores)+len(c.Reserved.Cores) > 0 {
		kept := max(has.TotalCpuCores-len(node.TaskCores()), 0)
		reserved.CpuShares += has.CpuShares * int64(kept) / int64(has.TotalCpuCores)
	}
}
