package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// repinInterval is how soon a cpuset is repaired that something else, such as systemd, has changed.
const repinInterval = 5 * time.Second

// coreDivision says which task runs on which of the node's cores.
type coreDivision struct {
	all    structs.CoreSet // that tasks may use; empty if the node cannot pin them
	shared structs.CoreSet // that no allocation has reserved
	// restricts is set unless the whole machine is shared.
	restricts bool
}

func divideCores(node *structs.Node, holders []runner.Status) coreDivision {
	d := coreDivision{all: node.TaskCores()}
	d.shared = d.all
	for _, holder := range holders {
		if own := reservedBy(holder.Alloc); len(own) > 0 {
			d.shared = d.shared.Without(own)
		}
	}
	d.restricts = len(d.all) > 0 && len(d.shared) < node.NodeResources.Cpu.TotalCpuCores
	return d
}

func reservedBy(alloc *structs.Allocation) (cores structs.CoreSet) {
	if alloc.Resources == nil {
		return nil
	}
	for _, share := range alloc.Resources.Tasks {
		cores = append(cores, share.Cores...)
	}
	slices.Sort(cores)
	return slices.Compact(cores)
}

// coresOf returns a task's own cores, or else the shared ones.
func (d coreDivision) coresOf(status runner.Status, task string) structs.CoreSet {
	if own := status.Alloc.Share(task).Cores; len(own) > 0 {
		return own
	}
	// A container's cpuset_cpus chooses among the shared cores. Docker refuses a list that does not parse.
	if list, set := status.Group.LookupTask(task).Config["cpuset_cpus"].(string); set {
		chosen, _ := structs.ParseCoreSet(status.Interpolator(task)(list))
		if left := chosen.Without(chosen.Without(d.shared)); len(left) > 0 {
			return left
		}
	}
	if len(d.shared) > 0 {
		return d.shared
	}
	// All cores are reserved, so the task is about to be evicted, or is of another stage than those that have them.
	if ofSiblings := reservedBy(status.Alloc); len(ofSiblings) > 0 {
		return ofSiblings
	}
	return d.all
}

// holders returns the allocations that are not released.
func (f *Fleet) holders() (holders []runner.Status) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.runners {
		if status := r.Status(); !status.Report.Vacated {
			holders = append(holders, status)
		}
	}
	return holders
}

// coresAtStart implements runner.Host.Cores.
func (f *Fleet) coresAtStart(status runner.Status, task string) structs.CoreSet {
	division := divideCores(f.host.Node(), f.holders())
	if !division.restricts {
		return status.Alloc.Share(task).Cores
	}
	return division.coresOf(status, task)
}

// KeepCores moves running tasks off a core that is reserved, and back once it is released, until ctx ends.
// It needs no record of its own: the saved allocations say what is reserved.
func (f *Fleet) KeepCores(ctx context.Context) {
	ticker := time.NewTicker(repinInterval)
	defer ticker.Stop()
	var pins map[string]pin
	for repair := false; ; {
		pins = f.pinRuns(pins, repair)
		select {
		case <-ctx.Done():
			return
		case <-f.repin:
			repair = false
		case <-ticker.C:
			repair = true
		}
	}
}

// pin is the last attempt to pin a run.
type pin struct {
	cores  structs.CoreSet
	failed bool
}

// pinRuns takes and returns the pins by run ID. Unless it repairs, it touches only the runs whose cores change.
func (f *Fleet) pinRuns(before map[string]pin, repair bool) map[string]pin {
	holders := f.holders()
	division := divideCores(f.host.Node(), holders)
	if len(division.all) == 0 {
		return nil
	}
	after := make(map[string]pin, len(before))
	for _, holder := range holders {
		for task, run := range holder.Runs {
			last, cores := before[run.ID], division.coresOf(holder, task)
			recheck := repair && (division.restricts || last.failed)
			if slices.Equal(last.cores, cores) && !recheck {
				after[run.ID] = last
				continue
			}
			err := pinRun(run, cores)
			if err != nil && !last.failed {
				f.host.Log.Warn("cannot move a task to its cores; trying again", "alloc_id", holder.Alloc.ID, "task", task, "error", err)
			}
			after[run.ID] = pin{cores, err != nil}
		}
	}
	return after
}

func pinRun(run runner.TaskRun, cores structs.CoreSet) error {
	confined, ok := run.Driver.(driver.Confined)
	if !ok {
		return nil
	}
	group, err := confined.Cgroup(run.ID)
	if group == "" {
		return err
	}
	return cgroup.Host().Pin(cgroup.Group(group), cores)
}
