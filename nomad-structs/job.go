package structs

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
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

// JobDefaultMaxPriority is the highest priority unless server.job_max_priority allows more, up to JobMaxPriority.
const (
	JobDefaultMaxPriority = 100
	JobMaxPriority        = 32766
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

func valueOf[T any](field *T) (value T) {
	if field != nil {
		value = *field
	}
	return value
}

// Validate checks a canonicalized job. Its error joins one *JobProblem per mistake.
func (j *Job) Validate() error {
	v := &validator{job: j}
	j.validateHeader(v)
	validatePlacement(v, j.Constraints, j.Affinities, j.Spreads)
	if j.Periodic != nil {
		j.Periodic.validate(v)
	}
	if j.ParameterizedJob != nil {
		j.ParameterizedJob.validate(v)
	}
	if j.Multiregion != nil {
		j.Multiregion.validate(v)
	}
	if j.UI != nil {
		j.UI.validate(v)
	}
	j.validateGroups(v)
	return v.err()
}

func (j *Job) validateHeader(v *validator) {
	switch {
	case j.ID == "":
		v.reportf(&j.ID, "the job has no ID: give it a name")
	case strings.ContainsFunc(j.ID, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }):
		v.reportf(&j.ID, "the job ID %q holds a space or a control character: use a dash instead", j.ID)
	case j.ID == "." || j.ID == "..":
		v.reportf(&j.ID, "the job ID %q cannot be part of a URL: choose another", j.ID)
	case strings.ContainsRune(j.Name, 0):
		v.reportf(&j.Name, "the job name holds a null character")
	}
	v.oneOf(&j.Type, "the job type", JobTypeService, JobTypeBatch, JobTypeSystem, JobTypeSysBatch)
	between(v, &j.Priority, "priority", 1, JobMaxPriority)
	if slices.Contains(j.Datacenters, "") {
		v.reportf(&j.Datacenters, `a datacenter's name cannot be empty: use "*" for any`)
	}
	validateEnvironment(v, &j.Meta, "meta")
}

func (j *Job) validateGroups(v *validator) {
	if len(j.TaskGroups) == 0 {
		v.reportf(j, "the job has no group: add a group block with a task in it")
	}
	names, canaries := nameSet{}, 0
	for _, group := range j.TaskGroups {
		if names.repeats(group.Name) {
			v.reportf(group, "two groups are named %q: rename one", group.Name)
		}
		group.validate(v)
		if update := group.Update; update != nil && valueOf(update.Canary) > MaxJobCount-canaries {
			v.reportf(update.Canary, "the canaries of a job's groups may add up to at most %d", MaxJobCount)
		} else if update != nil {
			canaries += max(valueOf(update.Canary), 0)
		}
	}
	if err := j.CheckTotalCount(); err != nil {
		largest := slices.MaxFunc(j.TaskGroups, func(a, b *TaskGroup) int { return cmp.Compare(a.count(), b.count()) })
		v.reportf(largest.Count, "%v", err)
	}
}

func (u *JobUIConfig) validate(v *validator) {
	const maxDescription = 1000
	if len(u.Description) > maxDescription {
		v.reportf(&u.Description, "the description may be at most %d bytes long", maxDescription)
	}
}
