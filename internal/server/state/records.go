package state

import (
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// JobKey identifies a job.
type JobKey struct{ Namespace, ID string }

// AllocJob returns the key of an allocation's job.
func AllocJob(alloc *structs.Allocation) JobKey { return JobKey{alloc.Namespace, alloc.JobID} }

// EvalJob returns the key of an evaluation's job.
func EvalJob(eval *structs.Evaluation) JobKey { return JobKey{eval.Namespace, eval.JobID} }

func (k JobKey) key() []byte {
	key := make([]byte, 0, len(k.Namespace)+len(k.ID)+19) // with room for a flag and an ID
	return append(append(append(append(key, k.Namespace...), 0), k.ID...), 0)
}

// JobRecord is a job with its history and its counts.
type JobRecord struct {
	Versions    []JobVersion // newest first
	Summary     structs.JobSummary
	ScaleEvents []ScaleEvent // newest first
	OpenEvals   int
	Tally       Tally
	// Deployment is the ID of the latest, and RolloutIndex when that last changed course.
	Deployment   string
	RolloutIndex uint64
	// ChangeIndex is the last change to the job, its allocations or its evaluations.
	ChangeIndex uint64
}

// JobVersion is one version of a job. Its Status is not set: see JobRecord.Status.
type JobVersion struct {
	Job        *structs.Job
	Submission *structs.JobSubmission // nil if the job came without its source
	// Stable is set once a deployment of it has succeeded. Job.Stable is not kept.
	Stable bool
}

// ScaleEvent records a request to scale a group.
type ScaleEvent struct {
	Group         string
	Count         *int // nil for a note that changed nothing
	PreviousCount int
	Message       string
	Error         bool
	Meta          map[string]any
	EvalID        string
	Time          int64
	CreateIndex   uint64
}

// Job returns the current version.
func (r *JobRecord) Job() *structs.Job { return r.Versions[0].Job }

// Key returns the job's key.
func (r *JobRecord) Key() JobKey { return JobKey{r.Summary.Namespace, r.Summary.JobID} }

// Status returns pending, running or dead.
func (r *JobRecord) Status() string {
	job := r.Job()
	if job.Stop {
		return structs.JobStatusDead
	}
	if job.Type == structs.JobTypeSystem || isParent(job) {
		return structs.JobStatusRunning
	}
	for _, group := range r.Summary.Summary {
		if group.Starting+group.Running+group.Unknown > 0 {
			return structs.JobStatusRunning
		}
	}
	if r.OpenEvals > 0 {
		return structs.JobStatusPending
	}
	return structs.JobStatusDead
}

// Runnable returns the current version, or nil if it is only the pattern of other jobs.
func (r *JobRecord) Runnable() *structs.Job {
	if isParent(r.Job()) {
		return nil
	}
	return r.Job()
}

// isParent reports whether a job only serves as the pattern of others.
func isParent(job *structs.Job) bool {
	return job.Periodic != nil || job.ParameterizedJob != nil && !job.Dispatched
}

// NodeRecord is a node with the means to recognise it.
type NodeRecord struct {
	Node       *structs.Node
	SecretHash []byte
	// RouteIndex is the last change to the node's blocks, their endpoint and keys.
	RouteIndex uint64
	// Tunnel is nil until the node has reported one.
	Tunnel *structs.TunnelReport `msg:",omitempty" level:"2"`
}

// edit returns a copy whose Node may be changed.
func (r *NodeRecord) edit() *NodeRecord {
	copied := *r
	copied.Node = new(*r.Node)
	return &copied
}

// accountRow is a node's account in the ledger. Snapshots leave it out and recount.
type accountRow struct {
	nodeID      string
	account     ledger.Account
	allocsIndex uint64 // the last change to any of its allocations
	assignIndex uint64 // the last that the node must act on
}

// Marks holds the Raft index of the last change to each table, and the state that is in none.
type Marks struct {
	Latest     uint64
	Jobs       uint64
	Allocs     uint64
	Evals      uint64
	Nodes      uint64
	Namespaces uint64
	NodePools  uint64
	ACL        uint64
	Keys       uint64
	Pools      uint64
	Claims     uint64
	Resting    uint64 // when an address last began to cool
	Routes     uint64

	Attachments uint64
	Deployments uint64
	Drains      uint64 // when a node last began or ceased to drain, or to have a ceiling
	Services    uint64
	Variables   uint64
	Launches    uint64 // of periodic jobs
	Volumes     uint64
	// Tables has the tables that have no field above, by name.
	Tables map[string]uint64 `msg:",omitempty" level:"2"`
	// Deleted has, by topic of events, an index after which none of its rows was deleted.
	Deleted map[string]uint64 `msg:",omitempty" level:"2"`

	// Directory and DirectoryTerm are those of the last entry that changed the service network's directory.
	Directory     uint64 `msg:",omitempty" level:"2"`
	DirectoryTerm uint64 `msg:",omitempty" level:"2"`
	// VirtualRanges is nil until it is set. LastSlot is the last of their slots to have been given out.
	VirtualRanges *directory.Ranges `msg:",omitempty" level:"2"`
	LastSlot      uint32            `msg:",omitempty" level:"2"`

	Network      *structs.ClusterNetwork
	RouteRemoved uint64
	// Tunnels is nil until the backend has been wireguard.
	Tunnels *structs.Tunnels `msg:",omitempty" level:"2"`

	Preemption      *structs.Preemption // nil until it is set
	PreemptionIndex uint64
	// Oversubscription is nil until it is set.
	Oversubscription *bool `msg:",omitempty" level:"2"`

	JobLimits *JobLimits `msg:",omitempty" level:"2"`

	Backlog      Backlog
	Restored     uint64 // when the state replaced a cluster's own
	ACLBootstrap uint64
	Cluster      Cluster
	// PlanSequence is the number of the last batch of plans.
	PlanSequence uint64
}
