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

// sameLimits tells whether validating other covers p.
func (p *RestartPolicy) sameLimits(other *RestartPolicy) bool {
	return other != nil && p.Interval == other.Interval && p.Mode == other.Mode &&
		valueOf(p.Attempts) == valueOf(other.Attempts) && valueOf(p.Delay) == valueOf(other.Delay)
}

func (p *RestartPolicy) validate(v *validator) {
	v.oneOf(&p.Mode, "the restart mode", RestartPolicyModeFail, RestartPolicyModeDelay)
	atLeast(v, p.Attempts, "attempts", 0)
	atLeast(v, p.Delay, "delay", 0)
	atLeast(v, &p.Interval, "the restart interval", 0)
}

// validateInterval applies to a group's policy only: Nomad lets a task's pass, and job files count on that.
func (p *RestartPolicy) validateInterval(v *validator) {
	if p.Interval > 0 {
		atLeast(v, &p.Interval, "the restart interval", 5*time.Second)
	}
	attempts, delay := valueOf(p.Attempts), valueOf(p.Delay)
	if attempts == 0 && p.Mode == RestartPolicyModeDelay {
		v.reportf(p, `mode "delay" with 0 attempts is ambiguous: use mode "fail" for no restarts`)
	}
	if attempts > 0 && delay > 0 && int64(attempts) > int64(p.Interval/delay) {
		v.reportf(p, "%d restarts with a delay of %v do not fit in the interval of %v: lengthen the interval",
			attempts, delay, p.Interval)
	}
}
