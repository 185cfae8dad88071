package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// moveRounds bounds the pursuit of a task that forks as its processes are moved.
const moveRounds = 10

// Pinnable prepares the parent of the runs' groups, and returns the cores that they can be pinned to.
func (t Tree) Pinnable(parent string) (structs.CoreSet, error) {
	if _, err := t.WouldPin(parent); err != nil {
		return nil, err
	}
	g := OfRun(parent, "")
	dir := path.Join(Mountpoint, t.cpusetDir(g))
	if err := errors.Join(os.MkdirAll(dir, 0o755), t.enableCpuset(g)); err != nil {
		return nil, err
	}
	return t.cores(g), nil
}

// WouldPin returns the cores that Pinnable would, and changes nothing.
func (t Tree) WouldPin(parent string) (structs.CoreSet, error) {
	if err := t.Check(); err != nil {
		return nil, err
	}
	// A group inherits the cores of the nearest one above it that has any.
	g := OfRun(parent, "")
	for len(t.cores(g)) == 0 {
		if g == "/" {
			return nil, fmt.Errorf("%s has no cpuset controller", Mountpoint)
		}
		g = Group(path.Dir(string(g)))
	}
	// The group may be left from an agent that had more privileges.
	probe, err := os.OpenFile(path.Join(Mountpoint, t.cpusetDir(g), "cgroup.procs"), os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	return t.cores(g), probe.Close()
}

// Pin keeps a living group to the given cores. It changes nothing that is right already.
func (t Tree) Pin(g Group, cores structs.CoreSet) error {
	hasCpuset := t.has(path.Join(t.cpusetDir(g), "cpuset.cpus"))
	if !t.exists(g) || !hasCpuset && slices.Equal(t.cores("/"), cores) {
		return nil
	}
	err := t.setCores(g, cores)
	if err == nil && !t.Unified() {
		err = t.moveIntoCpuset(g)
	}
	if !t.exists(g) { // The run has ended meanwhile.
		t.Remove(g)
		return nil
	}
	return err
}

func (t Tree) exists(g Group) bool { return t.has(strings.TrimPrefix(t.Dirs(g)[0], Mountpoint+"/")) }

// cpusetDir is relative to Mountpoint.
func (t Tree) cpusetDir(g Group) string {
	if t.Unified() {
		return path.Join(".", string(g))
	}
	return path.Join("cpuset", string(g))
}

// cores returns those that a group runs on now. It has none without a cpuset.
func (t Tree) cores(g Group) structs.CoreSet {
	file := "cpuset.effective_cpus"
	if t.Unified() {
		file = "cpuset.cpus.effective"
	}
	cores, _ := structs.ParseCoreSet(strings.Join(t.words(t.cpusetDir(g), file), "")) // The kernel wrote it.
	return cores
}

func (t Tree) setCores(g Group, cores structs.CoreSet) error {
	if slices.Equal(t.cores(g), cores) {
		return nil
	}
	if err := t.enableCpuset(g); err != nil {
		return err
	}
	return write(path.Join(Mountpoint, t.cpusetDir(g), "cpuset.cpus"), cores.String())
}

// enableCpuset gives a group, and those above it, a cpuset if they lack one.
func (t Tree) enableCpuset(g Group) error {
	if len(t.cores(g)) > 0 || g == "/" {
		return nil
	}
	parent := Group(path.Dir(string(g)))
	if err := t.enableCpuset(parent); err != nil {
		return err
	}
	if t.Unified() {
		// With memory among them, a parent that holds processes refuses, and does not turn into a threaded group.
		return write(path.Join(Mountpoint, string(parent), "cgroup.subtree_control"), "+cpuset +cpu +memory")
	}
	dir := path.Join(Mountpoint, t.cpusetDir(g))
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// In version 1 a new cpuset is empty, and takes no process.
	for _, file := range []string{"cpuset.mems", "cpuset.cpus"} {
		if err := write(path.Join(dir, file), strings.Join(t.words(t.cpusetDir(parent), file), "")); err != nil {
			return err
		}
	}
	return nil
}

// moveIntoCpuset is for version 1, where a run gets its cpuset only once it needs one.
func (t Tree) moveIntoCpuset(g Group) error {
	for range moveRounds {
		inside := t.words(t.cpusetDir(g), "cgroup.procs")
		outside := slices.DeleteFunc(t.words("cpu", string(g), "cgroup.procs"), func(pid string) bool { return slices.Contains(inside, pid) })
		if len(outside) == 0 {
			break
		}
		for _, pid := range outside {
			if err := write(path.Join(Mountpoint, t.cpusetDir(g), "cgroup.procs"), pid); err != nil && !errors.Is(err, syscall.ESRCH) {
				return err
			}
		}
	}
	return nil
}
