package runner

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/render"
	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const cutOff = "Stopped because the node could not reach the servers for stop_on_client_after"

// record is all that a runner needs to carry on after a crash.
type record struct {
	Alloc *structs.Allocation
	Job   *structs.Job
	Dir   allocdir.Dir

	// BootID names the boot in which it was last set up.
	BootID string `json:",omitempty"`
	// Ready is set while every step of the set-up is in place.
	Ready          bool
	SecretsMounted bool                   `json:",omitempty"`
	Attachment     *network.Attachment    `json:",omitempty"`
	Networks       []structs.AllocNetwork `json:",omitempty"`
	ResolvConf     string                 `json:",omitempty"`
	// AsksResponder is set if that names the node's responder, in place of any servers of its own.
	AsksResponder bool `json:",omitempty"`
	// SetUpLost is set once a set-up that was complete has been found gone.
	SetUpLost bool `json:",omitempty"`
	// Failure says why the set-up failed, or why the node gave the allocation up.
	Failure string `json:",omitempty"`
	// NetworkError is the cause alone, if that lay with the network.
	NetworkError string `json:",omitempty"`
	// ForeignAddresses has the reserved addresses that another machine answered for.
	ForeignAddresses []netip.Addr `json:",omitempty"`
	// NodeFault is set if the node, and not the job, is to blame for Failure.
	NodeFault bool `json:",omitempty"`

	// Settled is set once it has the data of its predecessor, or does without.
	Settled bool                  `json:",omitempty"`
	Disk    *structs.DiskTransfer `json:",omitempty"`
	// Inheriting is the directory out of which that data is being moved.
	Inheriting allocdir.Dir `json:",omitempty"`
	// DataRemoved is set once its own data, being safe on another node, may be gone from this one.
	DataRemoved bool `json:",omitempty"`

	Tasks map[string]*task

	StoppedAt    time.Time `json:",omitzero"` // when it was first told to stop
	EndingAt     time.Time `json:",omitzero"` // when the group's shutdown_delay began
	SkipDelays   bool      `json:",omitempty"`
	Disconnected bool      `json:",omitempty"` // it was stopped by stop_on_client_after
	ReleasedAt   time.Time `json:",omitzero"`
}

// task is the progress of one task.
type task struct {
	structs.TaskState

	// Run is set from before the driver is asked to start a run until after that
	// has ended. While the task is pending, the run may or may not exist.
	Run string `json:",omitempty"`
	// Spent lists the ended runs that the driver may still remember.
	Spent []string `json:",omitempty"`

	NotBefore   time.Time `json:",omitzero"`  // the end of the restart delay
	WindowStart time.Time `json:",omitzero"`  // of the restart policy's interval
	Attempts    int       `json:",omitempty"` // restarts in that interval

	// Doomed is set once the task must end and not start again.
	Doomed bool `json:",omitempty"`
	// SignalAt is set when it is next to be killed.
	SignalAt time.Time `json:",omitzero"`

	Tokens map[string]*token `json:",omitempty"` // by the identity's name

	Fetched int `json:",omitempty"` // how many of its downloads are in place
	// Rendered has the templates that Run started with, or has been told of.
	Rendered render.Versions `json:",omitempty"`

	// Restarting is set while Run is being stopped so that another may follow.
	Restarting *restartOrder `json:",omitempty"`
	// outdated says why Run, which is being started, must be restarted once it runs.
	outdated string

	// The rest concerns this agent only.
	work      tokenWork
	files     fileWork
	attended  bool // a goroutine starts or awaits Run
	signalled bool // the driver has been told to stop Run
	seenExit  bool // its last run ended under this agent's eyes
}

func (t *task) dead() bool { return t.State == structs.TaskStateDead }

// leaving reports whether the task has a run that is to be killed or restarted.
func (t *task) leaving() bool { return t.Run != "" && (t.Doomed || t.Restarting != nil) }

// markUnstarted makes a task count as never started, so that poststart tasks wait for it again.
func (t *task) markUnstarted() { t.StartedAt = time.Time{} }

func records(stateDir string) durable.Dir[record] {
	return durable.Dir[record]{Path: filepath.Join(stateDir, "allocations"), Format: 1}
}

func (r *record) stopped() bool  { return !r.StoppedAt.IsZero() }
func (r *record) released() bool { return !r.ReleasedAt.IsZero() }

// check guards what the runner takes for granted.
func (r *record) check() error {
	if r.Alloc == nil || r.Job == nil || !uuid.Valid(r.Alloc.ID) {
		return errors.New("it lacks an allocation ID or a job")
	}
	if !filepath.IsAbs(string(r.Dir)) || filepath.Base(string(r.Dir)) != r.Alloc.ID {
		return fmt.Errorf("%q is not the allocation's directory", r.Dir)
	}
	group := r.Job.LookupTaskGroup(r.Alloc.TaskGroup)
	if group == nil || len(group.Tasks) != len(r.Tasks) {
		return fmt.Errorf("its job has no group %q with the same tasks", r.Alloc.TaskGroup)
	}
	for _, spec := range group.Tasks {
		if spec == nil || r.Tasks[spec.Name] == nil || !allocdir.IsForTasks(spec.Name) {
			return errors.New("its tasks are not those of its job")
		}
		policy := spec.RestartPolicy
		hasPolicy := policy != nil && policy.Attempts != nil && policy.Delay != nil && policy.RenderTemplates != nil
		if spec.KillTimeout == nil || spec.LogConfig == nil || spec.Resources == nil || !hasPolicy {
			return fmt.Errorf("task %q lacks its defaults", spec.Name)
		}
	}
	return nil
}

func (r *record) report() structs.AllocReport {
	report := structs.AllocReport{
		ID: r.Alloc.ID, Networks: r.Networks, NetworkError: r.NetworkError, Disk: r.Disk, Vacated: r.released(),
		NodeFault: r.NodeFault, ForeignAddresses: r.ForeignAddresses,
		TaskStates: make(map[string]*structs.TaskState, len(r.Tasks)),
	}
	running, failed, ended := false, false, true
	for name, t := range r.Tasks {
		state := t.TaskState
		state.Events = slices.Clone(state.Events)
		report.TaskStates[name] = &state
		running = running || t.State == structs.TaskStateRunning
		failed = failed || t.Failed
		ended = ended && t.dead()
	}
	switch {
	case running:
		report.ClientStatus, report.ClientDescription = structs.AllocClientRunning, "Tasks are running"
	case !ended:
		report.ClientStatus = structs.AllocClientPending
		report.ClientDescription = "No tasks have started"
	case r.Failure != "":
		report.ClientStatus, report.ClientDescription = structs.AllocClientFailed, r.Failure
	case r.Disconnected && isBatch(r.Job): // its work is not done
		report.ClientStatus, report.ClientDescription = structs.AllocClientFailed, cutOff
	case r.Disconnected:
		report.ClientStatus, report.ClientDescription = structs.AllocClientComplete, cutOff
	case failed:
		report.ClientStatus, report.ClientDescription = structs.AllocClientFailed, "Failed tasks"
	default:
		report.ClientStatus = structs.AllocClientComplete
		report.ClientDescription = "All tasks have completed"
	}
	return report
}
