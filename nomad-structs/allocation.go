package structs

import (
	"net/netip"
	"slices"
	"strconv"
)

// Values of Allocation.DesiredStatus.
const (
	AllocDesiredRun  = "run"
	AllocDesiredStop = "stop"
)

// Values of Allocation.ClientStatus.
const (
	AllocClientPending  = "pending"
	AllocClientRunning  = "running"
	AllocClientComplete = "complete"
	AllocClientFailed   = "failed"
	AllocClientLost     = "lost"
	// AllocClientUnknown is for an allocation that may outlast its node's silence.
	AllocClientUnknown = "unknown"
)

// Allocation is one replica of a task group, placed on a node together with
// everything it needs in order to start. The HTTP API expands it into Nomad's
// larger shape.
type Allocation struct {
	ID        string
	Namespace string
	JobID     string
	TaskGroup string
	Index     int `msg:",omitempty"` // which replica of the group
	NodeID    string
	EvalID    string

	// Job is the version that the allocation runs, shared with its siblings.
	// It is not encoded with the allocation: JobModifyIndex refers to it.
	Job            *Job `msg:"-" json:"-"`
	JobModifyIndex uint64

	Resources *AllocatedResources
	Ports     []AllocatedPort `msg:",omitempty"`
	// Addresses has those that the servers chose, from pools or from the ranges of CNI files.
	Addresses []AllocatedAddress `msg:",omitempty"`
	ENI       *AllocatedENI      `msg:",omitempty"`
	// Volumes has the group's CSI volumes, by name.
	Volumes []AllocatedVolume `msg:",omitempty"`
	// Rollout is set if a deployment or a drain depends on the allocation's health.
	Rollout *Rollout `msg:",omitempty"`

	// The two statuses are Nomad's. Phase sums them up with the fields from Vacated to Evicts.
	DesiredStatus string
	// StopText is the detail that goes with StopCause or, at feature level 1, a sentence
	// in place of both. Read them through WhyStopped and StopMessage.
	StopText string `msg:"DesiredDescription,omitempty" json:"DesiredDescription"`

	ClientStatus      string
	ClientDescription string                `msg:",omitempty"`
	TaskStates        map[string]*TaskState `msg:",omitempty"`
	Networks          []AllocNetwork        `msg:",omitempty"`
	NetworkError      string                `msg:",omitempty"` // why its networks could not be set up
	// ForeignAddresses has those of its reserved addresses that another machine answered for.
	ForeignAddresses []netip.Addr `msg:",omitempty" level:"2"`
	// Disk is set if it takes over a predecessor's ephemeral disk.
	Disk *DiskTransfer `msg:",omitempty" level:"2"`

	// The fields of one byte stand together, so that an allocation fits a smaller size class.

	StopCause StopCause `msg:",omitempty" json:",omitempty" level:"2"`
	// SkipShutdownDelay is set by a stop that must not wait for shutdown_delay.
	SkipShutdownDelay bool `msg:",omitempty"`
	// NodeFault is set if it failed for a reason of its node's. It is replaced at no cost to its job.
	NodeFault bool `msg:",omitempty" level:"2"`
	// Vacated is set once the node has confirmed that nothing of the allocation is
	// left on it. Until then its resources are not free, whatever its status.
	Vacated bool `msg:",omitempty"`
	// Released is set once it is vacated and, besides, nothing of it is attached.
	Released bool `msg:",omitempty"`
	// WaitsFor names the allocation that must end before this one starts. On
	// the same node, this one is the sole successor to its resources.
	WaitsFor string `msg:",omitempty"`
	// Successor names the allocation that waits for this one.
	Successor string `msg:",omitempty"`
	// Evicts lists the preempted allocations that have yet to make room for this one.
	Evicts []string `msg:",omitempty"`
	// PreemptedBy names the allocation for which this one was stopped.
	PreemptedBy string `msg:",omitempty"`

	PreviousAllocation string            `msg:",omitempty"`
	NextAllocation     string            `msg:",omitempty"`
	FollowupEvalID     string            `msg:",omitempty"` // the evaluation that will reschedule it
	Reschedules        []RescheduleEvent `msg:",omitempty"` // the failures that led to it, oldest first

	CreateIndex      uint64
	ModifyIndex      uint64
	AllocModifyIndex uint64 // the last change that the node must act on
	CreateTime       int64  // Unix nanoseconds
	ModifyTime       int64
	EndTime          int64 `msg:",omitempty"` // when the servers learned that it had ended
}

// Name returns the allocation's name, such as "web.api[0]".
func (a *Allocation) Name() string {
	return a.JobID + "." + a.TaskGroup + "[" + strconv.Itoa(a.Index) + "]"
}

// Group returns the task group that the allocation runs.
func (a *Allocation) Group() *TaskGroup { return a.Job.LookupTaskGroup(a.TaskGroup) }

// Share returns what one of the allocation's tasks holds, or the zero value.
func (a *Allocation) Share(task string) AllocatedTask {
	if a.Resources != nil {
		for _, share := range a.Resources.Tasks {
			if share.Name == task {
				return share
			}
		}
	}
	return AllocatedTask{}
}

// AllocatedResources are the amounts that an allocation holds. Replicas without cores share one value.
type AllocatedResources struct {
	Tasks  []AllocatedTask
	DiskMB int64
	// Addressed lists the network modes on which it takes an address.
	Addressed []string `msg:",omitempty"`
	// IngressMBits and EgressMBits are the bandwidth of all its networks.
	IngressMBits int64 `msg:",omitempty" json:",omitempty" level:"2"`
	EgressMBits  int64 `msg:",omitempty" json:",omitempty" level:"2"`
}

// AllocatedTask is one task's share of an allocation.
type AllocatedTask struct {
	Name     string
	CPU      int64 // MHz
	MemoryMB int64
	// Cores are the task's alone while it runs. CPU is then what they cost.
	Cores CoreSet `msg:",omitempty" level:"2"`
	// Stage is set if the task shares its room with those of other stages.
	Stage TaskStage `msg:",omitempty" level:"2"`
}

// AllocatedPort is a host port that an allocation holds.
type AllocatedPort struct {
	Label       string
	Value       int
	To          int `msg:",omitempty"` // as in the job: 0 and -1 both mean Value
	HostNetwork string
	// HostIPs are the addresses of the port's host network. There is at least
	// one, and the first is the one to advertise.
	HostIPs []netip.Addr
	// Partial is set if HostIPs leaves the host network's other addresses to other holders of the port.
	Partial bool `msg:",omitempty" level:"2"`
	// Task is set for a port from a network block inside a task's resources.
	Task string `msg:",omitempty"`
	// Dynamic is set if the scheduler chose Value.
	Dynamic bool `msg:",omitempty"`
	// IgnoreCollision is set for a port that other allocations may use too.
	IgnoreCollision bool `msg:",omitempty"`
}

// SameHostIPs reports whether two versions of an allocation's ports are on the same addresses.
func SameHostIPs(a, b []AllocatedPort) bool {
	return slices.EqualFunc(a, b, func(x, y AllocatedPort) bool { return slices.Equal(x.HostIPs, y.HostIPs) })
}

// AllocNetwork is one of an allocation's interfaces.
type AllocNetwork struct {
	Mode          string
	InterfaceName string
	// Addresses has those of its set-up, and then those that it gained later.
	Addresses []netip.Prefix
	DNS       *DNSConfig
	// UnmappedPorts are the host ports of this network that the host cannot forward to it.
	UnmappedPorts []int `msg:",omitempty" json:",omitempty" level:"2"`
	// Problem says what is broken that the node has not been able to repair.
	Problem string `msg:",omitempty" json:",omitempty" level:"2"`
}

// RescheduleEvent records the replacement of a failed allocation.
type RescheduleEvent struct {
	RescheduleTime int64 // Unix nanoseconds
	PrevAllocID    string
	PrevNodeID     string
	Delay          int64 // nanoseconds
	// NodeFault is set if the failure was the node's, and so used up no attempt.
	NodeFault bool `msg:",omitempty" json:",omitempty" level:"2"`
}

// RescheduleAttempts returns those of its Reschedules that count against the job's policy.
func (a *Allocation) RescheduleAttempts() []RescheduleEvent {
	return slices.DeleteFunc(slices.Clone(a.Reschedules), func(event RescheduleEvent) bool { return event.NodeFault })
}

// AllocReport is a node's whole account of one allocation. Each replaces the last.
type AllocReport struct {
	ID                string
	ClientStatus      string
	ClientDescription string                `msg:",omitempty"`
	TaskStates        map[string]*TaskState `msg:",omitempty"`
	Networks          []AllocNetwork        `msg:",omitempty"`
	NetworkError      string                `msg:",omitempty"` // why its networks could not be set up
	Disk              *DiskTransfer         `msg:",omitempty" level:"2"`
	// NodeFault is set if it fails for a reason of the node's.
	NodeFault bool `msg:",omitempty" level:"2"`
	// ForeignAddresses has those of its reserved addresses that another machine answered for.
	ForeignAddresses []netip.Addr `msg:",omitempty" level:"2"`
	// Vacated promises that no process, address or port of the allocation is
	// left on the node, and that it will never start again.
	Vacated bool `msg:"Released,omitempty"`
}
