package structs

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// TaskGroup is a set of tasks that run together on one node.
// After Canonicalize, Count, RestartPolicy and EphemeralDisk are not nil,
// and neither is ReschedulePolicy in a service or batch job.
type TaskGroup struct {
	Name             string                    `hcl:"name,label"`
	Count            *int                      `hcl:"count"`
	Constraints      []*Constraint             `hcl:"constraint,block"`
	Affinities       []*Affinity               `hcl:"affinity,block"`
	Spreads          []*Spread                 `hcl:"spread,block"`
	Tasks            []*Task                   `hcl:"task,block"`
	Networks         []*NetworkResource        `hcl:"network,block"`
	Services         []*Service                `hcl:"service,block"`
	Volumes          map[string]*VolumeRequest `hcl:"volume,block"`
	RestartPolicy    *RestartPolicy            `hcl:"restart,block"`
	ReschedulePolicy *ReschedulePolicy         `hcl:"reschedule,block"`
	Update           *UpdateStrategy           `hcl:"update,block"`
	Migrate          *MigrateStrategy          `hcl:"migrate,block"`
	Disconnect       *DisconnectStrategy       `hcl:"disconnect,block"`
	EphemeralDisk    *EphemeralDisk            `hcl:"ephemeral_disk,block"`
	Scaling          *ScalingPolicy            `hcl:"scaling,block"`
	Consul           *Consul                   `hcl:"consul,block"`
	Meta             map[string]string         `hcl:"meta,block"`
	ShutdownDelay    time.Duration             `hcl:"shutdown_delay"`

	// The older spellings of Disconnect.
	StopAfterClientDisconnect *time.Duration `hcl:"stop_after_client_disconnect"`
	MaxClientDisconnect       *time.Duration `hcl:"max_client_disconnect"`
	PreventRescheduleOnLost   bool           `hcl:"prevent_reschedule_on_lost"`
}

// EphemeralDisk is the disk space that a group's tasks share.
type EphemeralDisk struct {
	SizeMB  int  `hcl:"size,nonzero"`
	Sticky  bool `hcl:"sticky"`
	Migrate bool `hcl:"migrate"`
}

// DisconnectStrategy says what becomes of allocations on a node that falls silent.
type DisconnectStrategy struct {
	LostAfter         time.Duration  `hcl:"lost_after"`
	StopOnClientAfter *time.Duration `hcl:"stop_on_client_after"`
	Replace           *bool          `hcl:"replace"`
	Reconcile         string         `hcl:"reconcile"`
}

// LookupTask returns the task of that name, or nil.
func (g *TaskGroup) LookupTask(name string) *Task {
	if g == nil {
		return nil
	}
	for _, task := range g.Tasks {
		if task != nil && task.Name == name {
			return task
		}
	}
	return nil
}

func (g *TaskGroup) canonicalize(job *Job) {
	if g.Scaling != nil {
		fill(&g.Count, g.Scaling.Min)
	}
	fill(&g.Count, new(1))
	if g.Scaling != nil {
		g.Scaling.canonicalize(job, g)
	}
	disk := ensure(&g.EphemeralDisk)
	disk.SizeMB = cmp.Or(disk.SizeMB, 300)
	if g.Disconnect != nil {
		fill(&g.Disconnect.Replace, new(true))
		g.Disconnect.Reconcile = cmp.Or(g.Disconnect.Reconcile, "best_score")
	}
	g.inheritPolicies(job)
	for name, volume := range g.Volumes {
		if volume == nil {
			delete(g.Volumes, name)
			continue
		}
		volume.Name = cmp.Or(volume.Name, name)
	}
	canonicalizeEach(&g.Constraints, (*Constraint).canonicalize)
	canonicalizeEach(&g.Affinities, (*Affinity).canonicalize)
	canonicalizeEach(&g.Spreads, (*Spread).canonicalize)
	canonicalizeEach(&g.Networks, (*NetworkResource).canonicalize)
	canonicalizeEach(&g.Services, func(s *Service) { s.canonicalize(job.Name + "-" + g.Name) })
	canonicalizeEach(&g.Tasks, func(t *Task) { t.canonicalize(job, g) })
	g.hoistENI()
}

func (g *TaskGroup) inheritPolicies(job *Job) {
	ensure(&g.RestartPolicy).inherit(defaultRestart(job))
	if job.Reschedule != nil {
		ensure(&g.ReschedulePolicy).inherit(job.Reschedule)
	}
	if g.ReschedulePolicy != nil || !job.isSystem() {
		ensure(&g.ReschedulePolicy).inherit(defaultReschedule(job))
	}
	if job.Update != nil {
		ensure(&g.Update).inherit(job.Update)
	}
	if g.Update != nil {
		g.Update.inherit(&defaultUpdate)
	}
	if job.Migrate != nil {
		ensure(&g.Migrate).inherit(job.Migrate)
	}
	if g.Migrate != nil {
		g.Migrate.inherit(&defaultMigrate)
	}
}

func (g *TaskGroup) count() int { return valueOf(g.Count) }

func (g *TaskGroup) validate(v *validator) {
	if g.Name == "" || strings.ContainsRune(g.Name, 0) {
		v.reportf(g, "a group needs a name, without null characters")
	}
	atLeast(v, g.Count, "count", 0)
	if err := v.job.CheckCount(g, g.count()); err != nil {
		v.reportf(g.Count, "%v", err)
	}
	atLeast(v, &g.ShutdownDelay, "shutdown_delay", 0)
	if g.EphemeralDisk != nil {
		between(v, &g.EphemeralDisk.SizeMB, "the size of the disk (MB)", 10, maxAmount)
	}
	validateEnvironment(v, &g.Meta, "meta")
	validatePlacement(v, g.Constraints, g.Affinities, g.Spreads)
	g.validatePolicies(v)
	g.validateNetworks(v)
	g.validateVolumes(v)
	for _, service := range g.Services {
		service.validate(v, g, nil)
	}
	g.validateTasks(v)
}

func (g *TaskGroup) validatePolicies(v *validator) {
	if g.RestartPolicy != nil {
		g.RestartPolicy.validate(v)
		g.RestartPolicy.validateInterval(v)
	}
	if g.ReschedulePolicy != nil {
		g.ReschedulePolicy.validate(v)
	}
	if g.Update != nil {
		g.Update.validate(v)
	}
	if g.Migrate != nil {
		g.Migrate.validate(v)
	}
	if g.Scaling != nil {
		g.Scaling.validate(v, g)
	}
	if d := g.Disconnect; d != nil {
		atLeast(v, &d.LostAfter, "lost_after", 0)
		atLeast(v, d.StopOnClientAfter, "stop_on_client_after", 0)
		v.oneOf(&d.Reconcile, "reconcile", "best_score", "keep_original", "keep_replacement", "longest_running")
		if d.LostAfter > 0 && valueOf(d.StopOnClientAfter) > 0 {
			v.reportf(d, "lost_after and stop_on_client_after exclude each other: remove one")
		}
	}
}

func (g *TaskGroup) validateTasks(v *validator) {
	names, hasLeader := nameSet{}, false
	for _, task := range g.Tasks {
		if names.repeats(task.Name) {
			v.reportf(task, "two tasks of group %q are named %q: rename one", g.Name, task.Name)
		}
		if task.Leader && hasLeader {
			v.reportf(&task.Leader, "group %q has a leader already: only one task can be", g.Name)
		}
		hasLeader = hasLeader || task.Leader
		task.validate(v, g)
	}
	// The task of a gateway is implied.
	if len(g.Tasks) == 0 && !slices.ContainsFunc(g.Services, (*Service).isGateway) {
		v.reportf(g, "group %q has no task: add a task block", g.Name)
	}
}
