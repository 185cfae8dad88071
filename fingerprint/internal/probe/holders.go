package probe

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Processes looks into /proc.
type Processes struct {
	Root fs.FS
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
	for _, pid := range slices.Backward(p.list()) { // A new socket is most likely a new process's.
		if len(wanted) == 0 {
			break
		}
		dir := "proc/" + strconv.Itoa(pid)
		files, _ := fs.ReadDir(p.Root, dir+"/fd") // It may have ended, or be another user's.
		for _, file := range files {
			target, _ := fs.ReadLink(p.Root, dir+"/fd/"+file.Name())
			if inode, found := wanted[target]; found {
				holders[inode] = Holder{Program: content(p.Root, dir+"/comm"), Task: p.isTask(dir)}
				delete(wanted, target)
			}
		}
	}
	return holders
}

func (p Processes) list() []int {
	entries, _ := fs.ReadDir(p.Root, "proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// isTask looks in two places, since not every task has a cgroup of Berth's, and some programs overwrite their environment.
func (p Processes) isTask(dir string) bool {
	for variable := range strings.SplitSeq(content(p.Root, dir+"/environ"), "\x00") {
		if id, found := strings.CutPrefix(variable, "NOMAD_ALLOC_ID="); found && p.Owns(id) {
			return true
		}
	}
	cgroups := content(p.Root, dir+"/cgroup")
	return slices.ContainsFunc(p.Runs(), func(run string) bool { return strings.Contains(cgroups, run) })
}

// EphemeralPorts returns the range from which the kernel picks a port for a program that leaves that to it.
func EphemeralPorts(root fs.FS) structs.PortRange {
	ports := structs.PortRange{First: 32768, Last: 60999}
	_, _ = fmt.Sscan(content(root, "proc/sys/net/ipv4/ip_local_port_range"), &ports.First, &ports.Last)
	return ports
}
