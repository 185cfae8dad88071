package structs

import (
	"cmp"
	"time"
)

// What a task does once it has used up its restarts: wait for the next interval, or fail.
const (
	RestartPolicyModeDelay = "delay"
	RestartPolicyModeFail  = "fail"
)

// RestartPolicy says how a task is restarted on its node. After Canonicalize no field is nil.
type RestartPolicy struct {
	Attempts        *int           `hcl:"attempts"`
	Interval        time.Duration  `hcl:"interval,nonzero"`
	Delay           *time.Duration `hcl:"delay"`
	Mode            string         `hcl:"mode"`
	RenderTemplates *bool          `hcl:"render_templates"`
}

var (
	serviceRestart = RestartPolicy{
		Attempts: new(2), Interval: 30 * time.Minute, Delay: new(15 * time.Second),
		Mode: RestartPolicyModeFail, RenderTemplates: new(false),
	}
	batchRestart = RestartPolicy{
		Attempts: new(3), Interval: 24 * time.Hour, Delay: new(15 * time.Second),
		Mode: RestartPolicyModeFail, RenderTemplates: new(false),
	}
)

func defaultRestart(job *Job) *RestartPolicy {
	if job.isBatch() {
		return &batchRestart
	}
	return &serviceRestart
}

func (p *RestartPolicy) inherit(from *RestartPolicy) {
	fill(&p.Attempts, from.Attempts)
	p.Interval = cmp.Or(p.Interval, from.Interval)
	fill(&p.Delay, from.Delay)
	p.Mode = cmp.Or(p.Mode, from.Mode)
	fill(&p.RenderTemplates, from.RenderTemplates)
}
