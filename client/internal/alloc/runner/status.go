package runner

import (
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/taskenv"
	"github.com/berth-scheduler/berth/client/internal/driver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Status is a runner's state at one moment. It is not to be changed.
type Status struct {
	// Alloc is the latest assignment, with its Job. What the node knows better
	// than the servers, such as the tasks' states and the networks, is in Report.
	Alloc  *structs.Allocation
	Report *structs.AllocReport
	Group  *structs.TaskGroup
	Dir    allocdir.Dir
	// Ready is set while the directories, the network and the volumes are in place.
	Ready bool
	// NetworkNamespace is a path, or empty in host mode and while not Ready.
	NetworkNamespace string
	// NetworkProblem says what is broken on one of its networks, if anything is.
	NetworkProblem string
	// Stopping is set, before any shutdown_delay begins, once the allocation has
	// been told to stop or its main tasks are all ending.
	Stopping   bool
	ReleasedAt time.Time
	Runs       map[string]TaskRun // of the running tasks

	host                 *Host
	secrets              *secrets
	settled, dataRemoved bool
	inputs               map[string]taskenv.Input // by task, and "" for the group
}

// TaskRun is one start of a task.
type TaskRun struct {
	Driver driver.Driver
	ID     string
	// Stopping is set, before the task's shutdown_delay begins, once the run is
	// to be killed or restarted.
	Stopping bool
}

// Interpolator returns what replaces the ${...} references in a text, as the
// named task sees them, or the group if task is empty.
func (s Status) Interpolator(task string) func(string) string {
	return s.host.environment(s.inputs[task]).Interpolate
}

// Redact takes the allocation's secrets out of a text that may quote what a reference came to.
func (s Status) Redact(text string) string { return s.secrets.redact(text) }

// RedactOutput is Redact for what a task has printed, as a check's output is.
func (s Status) RedactOutput(text string) string { return s.secrets.hide(text, shortestPrinted) }

// Status returns the latest state.
func (r *Runner) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}

// publish tells the node of every change, and the servers of those that concern them.
func (r *Runner) publish() {
	if !r.unreported && !r.unobserved {
		return
	}
	status := r.updateStatus()
	if r.host.Observe != nil {
		r.host.Observe(status)
	}
	if r.unreported {
		r.host.Report(status.Report)
	}
	r.unreported, r.unobserved = false, false
}

func (r *Runner) updateStatus() Status {
	status := Status{
		Alloc: r.Alloc, Report: new(r.report()), Group: r.Alloc.Group(), Dir: r.Dir, Ready: r.Ready,
		Stopping:   r.ending(),
		ReleasedAt: r.ReleasedAt, Runs: map[string]TaskRun{},
		host: r.host, secrets: r.secrets, settled: r.Settled, dataRemoved: r.DataRemoved, inputs: map[string]taskenv.Input{"": r.input(nil)},
	}
	status.Report.Networks, status.NetworkProblem = r.currentNetworks(), r.networkProblem()
	if r.Ready && r.Attachment != nil {
		status.NetworkNamespace = r.Attachment.NamespacePath
	}
	for _, spec := range status.Group.Tasks {
		status.inputs[spec.Name] = r.input(spec)
		if t := r.Tasks[spec.Name]; t.State == structs.TaskStateRunning {
			status.Runs[spec.Name] = TaskRun{Driver: r.driver(spec), ID: t.Run, Stopping: t.leaving()}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = status
	return status
}
