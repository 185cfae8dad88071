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
