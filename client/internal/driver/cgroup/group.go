package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth-scheduler/berth/client/internal/driver"
)

// The kernel's bounds on a share of the processors.
const minShares, maxShares = 2, 1 << 18

// Group is the path of a cgroup in the machine's tree.
type Group string

// OfRun names a run's group. An empty parent means the usual one.
func OfRun(parent, runID string) Group { return Group(path.Join("/", cmp.Or(parent, "berth"), runID)) }

// Limits makes CPU a share, which counts only while the node is busy, and memory a hard limit.
func (t Tree) Limits(reserved driver.Resources) *specs.LinuxResources {
	memory := &specs.LinuxMemory{}
	if reserved.MemoryMaxMB < 0 || reserved.MemoryMaxMB > reserved.MemoryMB {
		memory.Reservation = new(reserved.MemoryMB << 20)
	}
	if reserved.MemoryMaxMB >= 0 {
		memory.Limit = new(max(reserved.MemoryMB, reserved.MemoryMaxMB) << 20)
		if t.CountsSwap() {
			memory.Swap = memory.Limit // memory and swap together
		}
	}
	if !t.Unified() {
		memory.Swappiness = new(uint64(0))
	}
	cpu := &specs.LinuxCPU{Shares: new(uint64(min(max(reserved.CPU, minShares), maxShares))), Cpus: reserved.Cores.String()}
	return &specs.LinuxResources{Memory: memory, CPU: cpu}
}

// Dirs returns the group's directory in version 2, or one for each controller in version 1.
func (t Tree) Dirs(g Group) []string {
	if t.Unified() {
		return []string{path.Join(Mountpoint, string(g))}
	}
	dirs := []string{path.Join(Mountpoint, "memory", string(g)), path.Join(Mountpoint, "cpu", string(g))}
	if cpuset := t.cpusetDir(g); t.has(cpuset) {
		dirs = append(dirs, path.Join(Mountpoint, cpuset))
	}
	return dirs
}

// setting is a value for a file of a cgroup.
type setting struct {
	file, value string
	optional    bool // a kernel may lack the file
}

// settings are written in their order.
func (t Tree) settings(g Group, reserved driver.Resources) (list []setting) {
	dirs, limits := t.Dirs(g), t.Limits(reserved)
	memory, shares := limits.Memory, int64(*limits.CPU.Shares)
	add := func(dir, file string, value *int64) {
		if value != nil {
			list = append(list, setting{file: path.Join(dir, file), value: strconv.FormatInt(*value, 10), optional: file == "memory.swap.max"})
		}
	}
	if !t.Unified() {
		add(dirs[0], "memory.limit_in_bytes", memory.Limit)
		add(dirs[0], "memory.memsw.limit_in_bytes", memory.Swap)
		add(dirs[0], "memory.soft_limit_in_bytes", memory.Reservation)
		add(dirs[0], "memory.swappiness", new(int64(0)))
		add(dirs[1], "cpu.shares", &shares)
		return list
	}
	above := Mountpoint
	for name := range strings.SplitSeq(string(g[1:]), "/") {
		list = append(list, setting{file: path.Join(above, "cgroup.subtree_control"), value: "+cpu +memory"})
		above = path.Join(above, name)
	}
	add(dirs[0], "memory.max", memory.Limit)
	if memory.Swap != nil {
		add(dirs[0], "memory.swap.max", new(int64(0)))
	}
	add(dirs[0], "memory.low", memory.Reservation)
	add(dirs[0], "cpu.weight", new(1+(shares-minShares)*9999/(maxShares-minShares)))
	return list
}

// Make is for a process that no OCI runtime starts. It is safe to repeat.
func (t Tree) Make(g Group, reserved driver.Resources) error {
	if !t.Unified() && (!t.has("memory/cgroup.procs") || !t.has("cpu/cgroup.procs")) {
		return fmt.Errorf("%s lacks the memory or the cpu controller", Mountpoint)
	}
	for _, dir := range t.Dirs(g) {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	for _, s := range t.settings(g, reserved) {
		if err := write(s.file, s.value); err != nil && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	if len(reserved.Cores) > 0 {
		return t.setCores(g, reserved.Cores)
	}
	return nil
}

// Remove leaves a group that still holds a process.
func (t Tree) Remove(g Group) {
	for _, dir := range t.Dirs(g) {
		_ = os.Remove(dir) // Nothing else can be done for it.
	}
}

// Holds reports whether a process is in the group.
func (t Tree) Holds(g Group, pid int) bool {
	return !slices.ContainsFunc(t.Dirs(g), func(dir string) bool {
		return !slices.Contains(t.words(strings.TrimPrefix(dir, Mountpoint), "cgroup.procs"), strconv.Itoa(pid))
	})
}

// Add moves a process, whose later children are born in the group.
func (t Tree) Add(g Group, pid int) error { return t.writeAll(g, "cgroup.procs", strconv.Itoa(pid)) }

// AddThisThread works only in version 1.
func (t Tree) AddThisThread(g Group) error { return t.writeAll(g, "tasks", "0") }

func (t Tree) writeAll(g Group, file, value string) (err error) {
	for _, dir := range t.Dirs(g) {
		err = errors.Join(err, write(path.Join(dir, file), value))
	}
	return err
}

func write(file, value string) error {
	opened, err := os.OpenFile(file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = opened.WriteString(value)
	return errors.Join(err, opened.Close())
}
