package probe

import (
	"fmt"
	"io/fs"
	"slices"
	"sort"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"

	"github.com/prometheus/procfs"
)

// Processes looks into /proc.
type Processes struct {
	// Owns reports whether an ID is that of one of the node's allocations.
	Owns func(allocID string) bool
	// Runs returns the IDs of the running tasks, after which their cgroups are named.
	Runs func() []string
}

// Holders finds a process for each of the sockets, as far as the agent may see.
func (p Processes) Holders(inodes []uint32) map[uint32]Holder {
	wanted := map[string]uint32{}
	for _, inode := range inodes {
		if inode != 0 { // The kernel's own sockets have none.
			wanted[fmt.Sprintf("socket:[%d]", inode)] = inode
		}
	}
	holders := map[uint32]Holder{}
	processes, _ := procfs.AllProcs()
	sort.Sort(processes)
	for _, process := range slices.Backward(processes) { // A new socket is most likely a new process's.
		if len(wanted) == 0 {
			break
		}
		targets, _ := process.FileDescriptorTargets() // It may have ended, or be another user's.
		for _, target := range targets {
			if inode, found := wanted[target]; found {
				program, _ := process.Comm()
				holders[inode] = Holder{Program: program, Task: p.isTask(process)}
				delete(wanted, target)
			}
		}
	}
	return holders
}

// isTask looks in two places, since not every task has a cgroup of Berth's, and some programs overwrite their environment.
func (p Processes) isTask(process procfs.Proc) bool {
	variables, _ := process.Environ()
	for _, variable := range variables {
		if id, found := strings.CutPrefix(variable, "NOMAD_ALLOC_ID="); found && p.Owns(id) {
			return true
		}
	}
	cgroups, _ := process.Cgroups()
	return slices.ContainsFunc(p.Runs(), func(run string) bool {
		return slices.ContainsFunc(cgroups, func(cgroup procfs.Cgroup) bool { return strings.Contains(cgroup.Path, run) })
	})
}

// EphemeralPorts returns the range from which the kernel picks a port for a program that leaves that to it.
func EphemeralPorts(root fs.FS) structs.PortRange {
	ports := structs.PortRange{First: 32768, Last: 60999}
	_, _ = fmt.Sscan(content(root, "proc/sys/net/ipv4/ip_local_port_range"), &ports.First, &ports.Last)
	return ports
}
