// Package cgroup sets the limits of a control group, of version 1 or 2, and
// reads what the kernel counts for it.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
)

// Mountpoint is where the runtimes look for cgroups.
const Mountpoint = "/sys/fs/cgroup"

// Tree is the files under Mountpoint.
type Tree struct{ fs.FS }

// Host returns the machine's tree.
func Host() Tree { return Tree{os.DirFS(Mountpoint)} }

// Unified reports whether the tree is of version 2.
func (t Tree) Unified() bool { return t.has("cgroup.controllers") }

// Split reports whether a tree of version 1 has left controllers to one of version 2.
func (t Tree) Split() bool { return len(t.words("unified/cgroup.controllers")) > 0 }

// CountsSwap reports whether a limit on swap can be asked for.
func (t Tree) CountsSwap() bool { return t.Unified() || t.has("memory/memory.memsw.limit_in_bytes") }

// Check says why memory, processor time and processes cannot be limited.
func (t Tree) Check() error {
	for _, controller := range []string{"memory", "cpu", "pids"} {
		if !slices.Contains(t.words("cgroup.controllers"), controller) && !t.has(controller+"/cgroup.procs") {
			return fmt.Errorf("%s has no %s controller: mount cgroups there, and boot with cgroup_enable=%[2]s if the kernel leaves it off",
				Mountpoint, controller)
		}
	}
	return nil
}

// OOMKills counts the group's processes that the kernel has killed for want of memory.
func (t Tree) OOMKills(group string) uint64 {
	if t.Unified() {
		return t.table(group, "memory.events")["oom_kill"]
	}
	return t.table("memory", group, "memory.oom_control")["oom_kill"]
}

// Totals returns zeros for a group that is gone.
func (t Tree) Totals(group string) driver.Totals {
	if t.Unified() {
		memory, cpu := t.table(group, "memory.stat"), t.table(group, "cpu.stat")
		microseconds := func(key string) time.Duration { return time.Duration(cpu[key]) * time.Microsecond }
		return driver.Totals{
			Usage: driver.Usage{
				User: microseconds("user_usec"), System: microseconds("system_usec"),
				RSS: memory["anon"], Swap: t.number(group, "memory.swap.current"),
			},
			Cache: memory["file"], Memory: t.number(group, "memory.current"), MaxMemory: t.number(group, "memory.peak"),
			ThrottledPeriods: cpu["nr_throttled"], ThrottledTime: microseconds("throttled_usec"),
		}
	}
	const tick = time.Second / 100
	memory := t.table("memory", group, "memory.stat")
	cpu := t.table("cpu", group, "cpu.stat")
	ticks := t.table("cpuacct", group, "cpuacct.stat")
	return driver.Totals{
		Usage: driver.Usage{
			User: time.Duration(ticks["user"]) * tick, System: time.Duration(ticks["system"]) * tick,
			RSS: memory["total_rss"], Swap: memory["total_swap"],
		},
		Cache: memory["total_cache"], Memory: t.number("memory", group, "memory.usage_in_bytes"),
		MaxMemory:        t.number("memory", group, "memory.max_usage_in_bytes"),
		ThrottledPeriods: cpu["nr_throttled"], ThrottledTime: time.Duration(cpu["throttled_time"]),
	}
}

func (t Tree) has(name string) bool {
	_, err := fs.Stat(t, name)
	return !errors.Is(err, fs.ErrNotExist)
}

// words reads a file that may be missing: kernels differ in what they count.
func (t Tree) words(elements ...string) []string {
	text, _ := fs.ReadFile(t, strings.TrimPrefix(path.Join(elements...), "/"))
	return strings.Fields(string(text))
}

func (t Tree) number(elements ...string) uint64 {
	n, _ := strconv.ParseUint(strings.Join(t.words(elements...), ""), 10, 64)
	return n
}

// table reads lines of a name and a number.
func (t Tree) table(elements ...string) map[string]uint64 {
	values := map[string]uint64{}
	for pair := range slices.Chunk(t.words(elements...), 2) {
		values[pair[0]], _ = strconv.ParseUint(pair[len(pair)-1], 10, 64)
	}
	return values
}
