package structs

import "cmp"

// ScalingPolicy bounds a group's count or, in a task, one of its resources.
// After Canonicalize, Min and Enabled of a group's policy are not nil; Validate demands Max.
type ScalingPolicy struct {
	Min     *int           `hcl:"min"`
	Max     *int           `hcl:"max"`
	Enabled *bool          `hcl:"enabled"`
	Type    string         `hcl:"type"`
	Policy  map[string]any `hcl:"policy,block"` // for an autoscaler, as JSON values

	// The server sets the rest.
	ID          string
	Namespace   string
	Target      map[string]string
	CreateIndex uint64
	ModifyIndex uint64
}

func (p *ScalingPolicy) canonicalize(job *Job, group *TaskGroup) {
	fill(&p.Min, group.Count)
	fill(&p.Enabled, new(true))
	p.Type = cmp.Or(p.Type, "horizontal")
	p.Target = map[string]string{"Namespace": job.Namespace, "Job": job.ID, "Group": group.Name}
}

func (p *ScalingPolicy) validate(v *validator, group *TaskGroup) {
	if p.Type != "horizontal" {
		v.reportf(&p.Type, `the scaling type of a group must be "horizontal", not %q`, p.Type)
	}
	atLeast(v, p.Min, "min", 0)
	least := valueOf(p.Min)
	switch err := p.CheckCount(group.count()); {
	case p.Max == nil:
		v.reportf(p, "the scaling block has no max: add the highest count to allow")
	case *p.Max < least:
		v.reportf(p.Max, "the scaling max (%d) cannot be less than min (%d), which defaults to count", *p.Max, least)
	case err != nil:
		v.reportf(&group.Count, "%v", err)
	}
}
