package structs

import (
	"cmp"
	"slices"
)

// The types of job.
const (
	JobTypeService  = "service"
	JobTypeBatch    = "batch"
	JobTypeSystem   = "system"
	JobTypeSysBatch = "sysbatch"
)

// The states of a job.
const (
	JobStatusPending = "pending"
	JobStatusRunning = "running"
	JobStatusDead    = "dead"
)

// What a job gets when it names no namespace, region, node pool or priority.
const (
	DefaultNamespace   = "default"
	DefaultRegion      = "global"
	DefaultNodePool    = "default"
	JobDefaultPriority = 50
)

// NodePoolAll is the node pool that holds every node.
const NodePoolAll = "all"

// Job is a job as parsed, sent and stored. Its JSON form is that of Nomad's HTTP API.
//
// In Job and the types below it, the hcl tag gives a field's name in a job file and
// says whether it is a block or a block's label. A zero value means "unset" unless the
// field is a pointer; "nonzero" marks the fields where a file may not spell that zero out.
type Job struct {
	ID               string                  `hcl:"id"`
	Name             string                  `hcl:"name"`
	Region           string                  `hcl:"region"`
	Namespace        string                  `hcl:"namespace"`
	Type             string                  `hcl:"type"`
	Priority         int                     `hcl:"priority"`
	AllAtOnce        bool                    `hcl:"all_at_once"`
	Datacenters      []string                `hcl:"datacenters"`
	NodePool         string                  `hcl:"node_pool"`
	Constraints      []*Constraint           `hcl:"constraint,block"`
	Affinities       []*Affinity             `hcl:"affinity,block"`
	Spreads          []*Spread               `hcl:"spread,block"`
	TaskGroups       []*TaskGroup            `hcl:"group,block"`
	Update           *UpdateStrategy         `hcl:"update,block"`
	Reschedule       *ReschedulePolicy       `hcl:"reschedule,block"`
	Migrate          *MigrateStrategy        `hcl:"migrate,block"`
	Multiregion      *Multiregion            `hcl:"multiregion,block"`
	Periodic         *PeriodicConfig         `hcl:"periodic,block"`
	ParameterizedJob *ParameterizedJobConfig `hcl:"parameterized,block"`
	Meta             map[string]string       `hcl:"meta,block"`
	UI               *JobUIConfig            `hcl:"ui,block"`

	// The server sets the rest.
	Stop                     bool
	ParentID                 string
	Dispatched               bool
	DispatchIdempotencyToken string
	Payload                  []byte
	ConsulNamespace          string
	VaultNamespace           string
	NomadTokenID             string
	Status                   string
	StatusDescription        string
	Stable                   bool
	Version                  uint64
	VersionTag               *JobVersionTag
	SubmitTime               int64 // Unix nanoseconds
	CreateIndex              uint64
	ModifyIndex              uint64
	JobModifyIndex           uint64
}

// JobUIConfig is what the web pages show about a job.
type JobUIConfig struct {
	Description string       `hcl:"description"`
	Links       []*JobUILink `hcl:"link,block"`
}

// JobUILink is a link on a job's web page.
type JobUILink struct {
	Label string `hcl:"label"`
	URL   string `hcl:"url"`
}

// JobVersionTag names one version of a job.
type JobVersionTag struct {
	Name        string
	Description string
	TaggedTime  int64 // Unix nanoseconds
}

// JobSubmission is the text that a job was parsed from.
type JobSubmission struct {
	Source        string
	Format        string            // "hcl2" or "json"
	VariableFlags map[string]string // from -var and NOMAD_VAR_*
	Variables     string            // the text of the variable files
}

// LookupTaskGroup returns the group of that name, or nil.
func (j *Job) LookupTaskGroup(name string) *TaskGroup {
	if j == nil {
		return nil
	}
	for _, group := range j.TaskGroups {
		if group != nil && group.Name == name {
			return group
		}
	}
	return nil
}

// Canonicalize fills in defaults, hands policies down from job to group to task, and
// drops nil list elements. It is idempotent. It adds no update, migrate, identity,
// consul or disconnect block that the job does not have at some level.
func (j *Job) Canonicalize() {
	j.ID = cmp.Or(j.ID, j.Name)
	j.Name = cmp.Or(j.Name, j.ID)
	j.Region = cmp.Or(j.Region, DefaultRegion)
	j.Namespace = cmp.Or(j.Namespace, DefaultNamespace)
	j.NodePool = cmp.Or(j.NodePool, DefaultNodePool)
	j.Type = cmp.Or(j.Type, JobTypeService)
	j.Priority = cmp.Or(j.Priority, JobDefaultPriority)
	if len(j.Datacenters) == 0 {
		j.Datacenters = []string{"*"}
	}
	canonicalizeEach(&j.Constraints, (*Constraint).canonicalize)
	canonicalizeEach(&j.Affinities, (*Affinity).canonicalize)
	canonicalizeEach(&j.Spreads, (*Spread).canonicalize)
	if j.Update != nil {
		j.Update.inherit(&defaultUpdate)
	}
	if j.Periodic != nil {
		j.Periodic.canonicalize()
	}
	if j.ParameterizedJob != nil {
		j.ParameterizedJob.Payload = cmp.Or(j.ParameterizedJob.Payload, "optional")
	}
	if j.Multiregion != nil {
		dropNil(&j.Multiregion.Regions)
	}
	if j.UI != nil {
		dropNil(&j.UI.Links)
	}
	canonicalizeEach(&j.TaskGroups, func(group *TaskGroup) { group.canonicalize(j) })
}

func (j *Job) isBatch() bool  { return j.Type == JobTypeBatch || j.Type == JobTypeSysBatch }
func (j *Job) isSystem() bool { return j.Type == JobTypeSystem || j.Type == JobTypeSysBatch }

func dropNil[T any](list *[]*T) {
	*list = slices.DeleteFunc(*list, func(item *T) bool { return item == nil })
}

func canonicalizeEach[T any](list *[]*T, canonicalize func(*T)) {
	dropNil(list)
	for _, item := range *list {
		canonicalize(item)
	}
}

// fill gives an unset field its own copy of *from, if there is one.
func fill[T any](field **T, from *T) {
	if *field == nil && from != nil {
		value := *from
		*field = &value
	}
}

// ensure returns *field, first making it if it is nil.
func ensure[T any](field **T) *T {
	if *field == nil {
		*field = new(T)
	}
	return *field
}
