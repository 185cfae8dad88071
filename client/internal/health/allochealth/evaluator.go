// Package allochealth decides the health of an allocation for a deployment or a drain. It does no I/O.
package allochealth

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxCause bounds a cause, which is kept in the cluster's state, in bytes.
const maxCause = 512

// Evaluator follows one allocation. The zero value is ready.
type Evaluator struct {
	deploymentID string
	asked        time.Time // zero while no result is awaited
	wellSince    time.Time // zero while something is wrong
	lastStart    time.Time // of any task
	lastFault    string
	health       *structs.AllocHealth
}

// Evidence is all that bears on an allocation's health at one moment.
type Evidence struct {
	Status runner.Status
	// ServiceFault says why a service cannot be registered, and CheckFault which
	// check does not pass. Both are empty if all is well.
	ServiceFault, CheckFault string
}

// Review is called after every change, and again at the time that it returns, unless that is zero.
// It returns the same result from when there is one until it is no longer awaited.
func (v *Evaluator) Review(now time.Time, e Evidence) (*structs.AllocHealth, time.Time) {
	alloc := e.Status.Alloc
	policy, awaited := alloc.AwaitsHealth()
	if !awaited || e.Status.Report.Disk.Copying() { // the deadline runs from when its data is there
		*v = Evaluator{}
		return nil, time.Time{}
	}
	if v.asked.IsZero() || v.deploymentID != alloc.Rollout.DeploymentID {
		*v = Evaluator{deploymentID: alloc.Rollout.DeploymentID, asked: now}
	}
	if v.health != nil {
		return v.health, time.Time{}
	}
	if e.Status.Report.NodeFault { // its replacement is evaluated instead
		return nil, time.Time{}
	}
	if cause := failure(e.Status); cause != "" {
		return v.conclude(alloc, cause), time.Time{}
	}
	v.observe(now, e, policy)

	deadline, proven := v.asked.Add(policy.HealthyDeadline), v.wellSince.Add(policy.MinHealthyTime)
	switch well := !v.wellSince.IsZero(); {
	case well && !now.Before(proven):
		return v.conclude(alloc, ""), time.Time{}
	case well && proven.Before(deadline):
		return nil, proven
	case now.Before(deadline):
		return nil, deadline
	case well:
		cause := fmt.Sprintf("not healthy for the min_healthy_time of %v by the healthy_deadline of %v",
			policy.MinHealthyTime, policy.HealthyDeadline)
		return v.conclude(alloc, cause+"; before that, "+cmp.Or(v.lastFault, "a task was restarted")), time.Time{}
	}
	return v.conclude(alloc, fmt.Sprintf("not healthy by the healthy_deadline of %v: %s", policy.HealthyDeadline, v.lastFault)), time.Time{}
}

func (v *Evaluator) observe(now time.Time, e Evidence, policy structs.HealthPolicy) {
	fault := cmp.Or(idleTask(e.Status), e.ServiceFault)
	if policy.UseChecks {
		fault = cmp.Or(fault, e.CheckFault)
	}
	// A quick restart shows in nothing but the time of the start.
	start := LastStart(e.Status)
	switch {
	case fault != "":
		v.wellSince, v.lastFault = time.Time{}, fault
	case v.wellSince.IsZero() || !start.Equal(v.lastStart):
		v.wellSince = now
	}
	v.lastStart = start
}

func (v *Evaluator) conclude(alloc *structs.Allocation, cause string) *structs.AllocHealth {
	cause = strings.Join(strings.Fields(cause), " ")
	if len(cause) > maxCause {
		cause = strings.ToValidUTF8(cause[:maxCause], "") + "..."
	}
	v.health = &structs.AllocHealth{AllocID: alloc.ID, DeploymentID: v.deploymentID, Healthy: cause == "", Cause: cause}
	return v.health
}
