package structs

import (
	"cmp"
	"time"
)

// UpdateStrategy says how a changed group replaces its allocations.
// After Canonicalize no field is nil.
type UpdateStrategy struct {
	Stagger          time.Duration  `hcl:"stagger,nonzero"`
	MaxParallel      *int           `hcl:"max_parallel"`
	HealthCheck      string         `hcl:"health_check"`
	MinHealthyTime   *time.Duration `hcl:"min_healthy_time"`
	HealthyDeadline  time.Duration  `hcl:"healthy_deadline,nonzero"`
	ProgressDeadline *time.Duration `hcl:"progress_deadline"`
	Canary           *int           `hcl:"canary"`
	AutoRevert       *bool          `hcl:"auto_revert"`
	AutoPromote      *bool          `hcl:"auto_promote"`
}

// MigrateStrategy says how allocations leave a draining node.
type MigrateStrategy struct {
	MaxParallel     *int           `hcl:"max_parallel"`
	HealthCheck     string         `hcl:"health_check"`
	MinHealthyTime  *time.Duration `hcl:"min_healthy_time"`
	HealthyDeadline time.Duration  `hcl:"healthy_deadline,nonzero"`
}

var (
	defaultUpdate = UpdateStrategy{
		Stagger: 30 * time.Second, MaxParallel: new(1), HealthCheck: "checks",
		MinHealthyTime: new(10 * time.Second), HealthyDeadline: 5 * time.Minute,
		ProgressDeadline: new(10 * time.Minute), Canary: new(0), AutoRevert: new(false), AutoPromote: new(false),
	}
	defaultMigrate = MigrateStrategy{
		MaxParallel: new(1), HealthCheck: "checks",
		MinHealthyTime: new(10 * time.Second), HealthyDeadline: 5 * time.Minute,
	}
)

func (u *UpdateStrategy) inherit(from *UpdateStrategy) {
	u.Stagger = cmp.Or(u.Stagger, from.Stagger)
	fill(&u.MaxParallel, from.MaxParallel)
	u.HealthCheck = cmp.Or(u.HealthCheck, from.HealthCheck)
	fill(&u.MinHealthyTime, from.MinHealthyTime)
	u.HealthyDeadline = cmp.Or(u.HealthyDeadline, from.HealthyDeadline)
	fill(&u.ProgressDeadline, from.ProgressDeadline)
	fill(&u.Canary, from.Canary)
	fill(&u.AutoRevert, from.AutoRevert)
	fill(&u.AutoPromote, from.AutoPromote)
}

func (m *MigrateStrategy) inherit(from *MigrateStrategy) {
	fill(&m.MaxParallel, from.MaxParallel)
	m.HealthCheck = cmp.Or(m.HealthCheck, from.HealthCheck)
	fill(&m.MinHealthyTime, from.MinHealthyTime)
	m.HealthyDeadline = cmp.Or(m.HealthyDeadline, from.HealthyDeadline)
}

func (u *UpdateStrategy) validate(v *validator) {
	if v.job.isBatch() && valueOf(u.MaxParallel) != 0 {
		v.reportf(u, "a %s job has no rolling updates: remove the update block", v.job.Type)
		return
	}
	v.oneOf(&u.HealthCheck, "health_check", "checks", "task_states", "manual")
	atLeast(v, u.MaxParallel, "max_parallel", 0)
	atLeast(v, u.Canary, "canary", 0)
	atLeast(v, &u.Stagger, "stagger", 0)
	atLeast(v, u.ProgressDeadline, "progress_deadline", 0)
	validateHealthyTime(v, u.MinHealthyTime, &u.HealthyDeadline)
	if progress := valueOf(u.ProgressDeadline); progress > 0 && u.HealthyDeadline >= progress {
		v.reportf(&u.HealthyDeadline, "healthy_deadline (%v) must be less than progress_deadline (%v)", u.HealthyDeadline, progress)
	}
	if valueOf(u.AutoPromote) && valueOf(u.Canary) == 0 {
		v.reportf(u.AutoPromote, "auto_promote needs canaries: set canary to 1 or more")
	}
}

func (m *MigrateStrategy) validate(v *validator) {
	v.oneOf(&m.HealthCheck, "health_check", "checks", "task_states")
	atLeast(v, m.MaxParallel, "max_parallel", 0)
	validateHealthyTime(v, m.MinHealthyTime, &m.HealthyDeadline)
}

func validateHealthyTime(v *validator, least, deadline *time.Duration) {
	atLeast(v, least, "min_healthy_time", 0)
	if valueOf(least) >= *deadline {
		v.reportf(deadline, "healthy_deadline (%v) must be more than min_healthy_time (%v)", *deadline, valueOf(least))
	}
}
