package structs

import (
	"cmp"
	"time"
)

// How the delay grows from one rescheduling to the next.
const (
	DelayFunctionConstant    = "constant"
	DelayFunctionExponential = "exponential"
	DelayFunctionFibonacci   = "fibonacci"
)

// ReschedulePolicy says how a failed allocation is replaced.
// After Canonicalize no field of a group's policy is nil.
type ReschedulePolicy struct {
	Attempts      *int           `hcl:"attempts"`
	Interval      *time.Duration `hcl:"interval"`
	Delay         *time.Duration `hcl:"delay"`
	DelayFunction string         `hcl:"delay_function"`
	MaxDelay      *time.Duration `hcl:"max_delay"`
	Unlimited     *bool          `hcl:"unlimited"`
}

var (
	serviceReschedule = ReschedulePolicy{
		Attempts: new(0), Interval: new(time.Duration(0)), Delay: new(30 * time.Second),
		DelayFunction: DelayFunctionExponential, MaxDelay: new(time.Hour), Unlimited: new(true),
	}
	batchReschedule = ReschedulePolicy{
		Attempts: new(1), Interval: new(24 * time.Hour), Delay: new(5 * time.Second),
		DelayFunction: DelayFunctionConstant, MaxDelay: new(time.Duration(0)), Unlimited: new(false),
	}
	systemReschedule = ReschedulePolicy{
		Attempts: new(0), Interval: new(time.Duration(0)), Delay: new(time.Duration(0)),
		MaxDelay: new(time.Duration(0)), Unlimited: new(false),
	}
)

func defaultReschedule(job *Job) *ReschedulePolicy {
	switch {
	case job.isSystem():
		return &systemReschedule
	case job.isBatch():
		return &batchReschedule
	}
	return &serviceReschedule
}

func (p *ReschedulePolicy) inherit(from *ReschedulePolicy) {
	fill(&p.Attempts, from.Attempts)
	fill(&p.Interval, from.Interval)
	fill(&p.Delay, from.Delay)
	p.DelayFunction = cmp.Or(p.DelayFunction, from.DelayFunction)
	fill(&p.MaxDelay, from.MaxDelay)
	fill(&p.Unlimited, from.Unlimited)
}

func (p *ReschedulePolicy) validate(v *validator) {
	attempts, unlimited := valueOf(p.Attempts), valueOf(p.Unlimited)
	atLeast(v, p.Attempts, "attempts", 0)
	switch {
	case attempts <= 0 && !unlimited:
		return // It is off, and the rest does not matter.
	case v.job.isSystem():
		v.reportf(p, "a %s job is tied to its nodes and cannot be rescheduled: remove the reschedule block", v.job.Type)
		return
	case attempts > 0 && unlimited:
		v.reportf(p, "attempts = %d contradicts unlimited rescheduling: add unlimited = false, or remove attempts", attempts)
		return
	}
	before := len(v.problems)
	atLeast(v, p.Delay, "the reschedule delay", 5*time.Second)
	v.oneOf(&p.DelayFunction, "delay_function", DelayFunctionConstant, DelayFunctionExponential, DelayFunctionFibonacci)
	if p.DelayFunction != DelayFunctionConstant {
		atLeast(v, p.MaxDelay, "max_delay", max(valueOf(p.Delay), 5*time.Second))
	}
	if unlimited {
		return
	}
	atLeast(v, p.Interval, "the reschedule interval", 15*time.Second)
	if len(v.problems) == before && !p.attemptsFit() {
		v.reportf(p, "%d attempts with a %s delay from %v do not fit in the interval of %v: lengthen the interval",
			attempts, p.DelayFunction, valueOf(p.Delay), valueOf(p.Interval))
	}
}

// attemptsFit tells whether the waits between the attempts are within the interval.
func (p *ReschedulePolicy) attemptsFit() bool {
	left, waits := valueOf(p.Interval), valueOf(p.Attempts)
	previous, delay, ceiling := time.Duration(0), valueOf(p.Delay), valueOf(p.MaxDelay)
	if p.DelayFunction == DelayFunctionConstant {
		ceiling = delay
	} else {
		waits--
	}
	for ; waits > 0 && delay < ceiling; waits-- {
		left -= delay
		if left < 0 {
			return false
		}
		if p.DelayFunction == DelayFunctionExponential {
			previous = delay
		}
		previous, delay = delay, delay+min(previous, ceiling-delay)
	}
	return ceiling <= 0 || int64(waits) <= int64(left/ceiling)
}
