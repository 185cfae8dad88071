package structs

import (
	"errors"
	"fmt"
	"slices"
)

// The rules of a job's counts. Validate applies them to a submitted job, and the
// state machine to every version that it derives from one, as by a scale or a revert.

// MaxJobCount bounds the sum of a job's group counts, and that of its canaries, so that a mistake cannot exhaust a server.
const MaxJobCount = 1_000_000

// TotalCount adds up the groups' counts. Each counts for at most MaxJobCount+1, so the sum cannot overflow.
func (j *Job) TotalCount() (total int) {
	for _, group := range j.TaskGroups {
		if group != nil {
			total += min(max(group.count(), 0), MaxJobCount+1)
		}
	}
	return total
}

// CheckTotalCount refuses counts that add up to too many.
func (j *Job) CheckTotalCount() error {
	if total := j.TotalCount(); total > MaxJobCount {
		return fmt.Errorf("the counts of job %q would add up to %d or more, and the limit is %d", j.ID, total, MaxJobCount)
	}
	return nil
}

// CheckCount refuses a count that one of the job's groups could never run.
func (j *Job) CheckCount(group *TaskGroup, count int) error {
	switch {
	case count > 1 && j.isSystem():
		return fmt.Errorf("a %s job runs once on each node, so count cannot be %d: use 0 or 1, or change the job type", j.Type, count)
	case count > 1 && slices.ContainsFunc(group.Networks, hasFixedAddress):
		return errors.New("only one allocation can have the group's fixed address: use count = 1, or sticky = true instead")
	}
	return nil
}

func hasFixedAddress(network *NetworkResource) bool {
	return network != nil && network.AddressRequest().Fixed.IsValid()
}

// CheckCount refuses a count outside a scaling block's limits. p may be nil.
func (p *ScalingPolicy) CheckCount(count int) error {
	switch {
	case p == nil:
	case p.Min != nil && count < *p.Min:
		return fmt.Errorf("count %d is below the minimum of %d in the group's scaling block", count, *p.Min)
	case p.Max != nil && count > *p.Max:
		return fmt.Errorf("count %d is above the maximum of %d in the group's scaling block", count, *p.Max)
	}
	return nil
}
