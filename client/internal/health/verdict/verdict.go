// Package verdict judges the health of an allocation for a deployment or a drain. It does no I/O.
package verdict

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

// Judge follows one allocation. The zero value is ready.
type Judge struct {
	deploymentID string
	asked        time.Time // zero while no verdict is awaited
	wellSince    time.Time // zero while something is wrong
	lastStart    time.Time // of any task
	lastFault    string
	verdict      *structs.AllocHealth
}

// Evidence is all that bears on an allocation's health at one moment.
type Evidence struct {
	Status runner.Status
	// ServiceFault says why a service cannot be registered, and CheckFault which
	// check does not pass. Both are empty if all is well.
	ServiceFault, CheckFault string
}

// Review is called after every change, and again at the time that it returns, unless that is zero.
// It returns the same verdict from when there is one until it is no longer awaited.
func (j *Judge) Review(now time.Time, e Evidence) (*structs.AllocHealth, time.Time) {
	alloc := e.Status.Alloc
	policy, awaited := alloc.AwaitsHealth()
	if !awaited || e.Status.Report.Disk.Copying() { // the deadline runs from when its data is there
		*j = Judge{}
		return nil, time.Time{}
	}
	if j.asked.IsZero() || j.deploymentID != alloc.Rollout.DeploymentID {
		*j = Judge{deploymentID: alloc.Rollout.DeploymentID, asked: now}
	}
	if j.verdict != nil {
		return j.verdict, time.Time{}
	}
	if e.Status.Report.NodeFault { // its replacement is judged instead
		return nil, time.Time{}
	}
	if cause := failure(e.Status); cause != "" {
		return j.conclude(alloc, cause), time.Time{}
	}
	j.observe(now, e, policy)

	deadline, proven := j.asked.Add(policy.HealthyDeadline), j.wellSince.Add(policy.MinHealthyTime)
	switch well := !j.wellSince.IsZero(); {
	case well && !now.Before(proven):
		return j.conclude(alloc, ""), time.Time{}
	case well && proven.Before(deadline):
		return nil, proven
	case now.Before(deadline):
		return nil, deadline
	case well:
		cause := fmt.Sprintf("not healthy for the min_healthy_time of %v by the healthy_deadline of %v", policy.MinHealthyTime, policy.HealthyDeadline)
		return j.conclude(alloc, cause+"; before that, "+cmp.Or(j.lastFault, "a task was restarted")), time.Time{}
	}
	return j.conclude(alloc, fmt.Sprintf("not healthy by the healthy_deadline of %v: %s", policy.HealthyDeadline, j.lastFault)), time.Time{}
}

func (j *Judge) observe(now time.Time, e Evidence, policy structs.HealthPolicy) {
	fault := cmp.Or(idleTask(e.Status), e.ServiceFault)
	if policy.UseChecks {
		fault = cmp.Or(fault, e.CheckFault)
	}
	// A quick restart shows in nothing but the time of the start.
	start := LastStart(e.Status)
	switch {
	case fault != "":
		j.wellSince, j.lastFault = time.Time{}, fault
	case j.wellSince.IsZero() || !start.Equal(j.lastStart):
		j.wellSince = now
	}
	j.lastStart = start
}

func (j *Judge) conclude(alloc *structs.Allocation, cause string) *structs.AllocHealth {
	cause = strings.Join(strings.Fields(cause), " ")
	if len(cause) > maxCause {
		cause = strings.ToValidUTF8(cause[:maxCause], "") + "..."
	}
	j.verdict = &structs.AllocHealth{AllocID: alloc.ID, DeploymentID: j.deploymentID, Healthy: cause == "", Cause: cause}
	return j.verdict
}
