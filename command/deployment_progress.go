package command

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func isActive(d *api.Deployment) bool {
	return d.Status == structs.DeploymentRunning || d.Status == structs.DeploymentPaused
}

// awaitsPromotion reports whether nothing more will happen until an operator promotes.
func awaitsPromotion(d *api.Deployment) bool {
	manual := false
	for _, part := range d.TaskGroups {
		if part.DesiredCanaries == 0 || part.Promoted {
			continue
		}
		if part.HealthyAllocs < part.DesiredCanaries || !part.RequireProgressBy.IsZero() || part.WaitsForRoom {
			return false
		}
		manual = manual || !part.AutoPromote
	}
	return manual
}

func healthTally(d *api.Deployment) string {
	var parts []string
	for _, name := range sortedKeys(d.TaskGroups) {
		part := d.TaskGroups[name]
		wanted, what := part.DesiredTotal, ""
		if part.DesiredCanaries > 0 && !part.Promoted {
			wanted = part.DesiredCanaries
			what = " canaries"
		}
		parts = append(parts, fmt.Sprintf("%s %d of %d%s healthy", name, part.HealthyAllocs, wanted, what))
	}
	return strings.Join(parts, ", ")
}

// followRollout goes on from an evaluation, whose outcome is given, to its deployment.
func (p *progress) followRollout(outcome error) error {
	if p.eval.DeploymentID == "" || errors.Is(outcome, exitWaiting) {
		return outcome
	}
	d, err := fetch[*api.Deployment](p.session, "deployment/"+p.eval.DeploymentID, nil)
	if err != nil {
		return err
	}
	if outcome != nil && d.JobVersion == 0 { // there is nothing to go back to, and so nothing to wait for
		return outcome
	}
	ctx := p.ctx
	if wait, _ := p.cmd.Flags().GetDuration("wait"); p.cmd.Flags().Changed("wait") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, p.began.Add(wait))
		defer cancel()
	}
	err = p.followDeployment(ctx, d.ID)
	if ctx.Err() != nil && p.ctx.Err() == nil {
		p.linef("The deployment goes on. See: %s", p.hint("deployment status", p.id(d.ID)))
		return outcome
	}
	return err
}

// followDeployment tells how a deployment goes, until it ends, needs an operator or runs out of room.
func (s *session) followDeployment(ctx context.Context, id string) (outcome error) {
	var d *api.Deployment
	last, explained := "", map[string]bool{}
	err := watch(ctx, s.client, "deployment/"+id, url.Values{}, func(latest *api.Deployment) bool {
		d = latest
		if tally := healthTally(d); tally != last {
			s.linef("Deployment %s: %s", s.id(id), tally)
			last = tally
		}
		outcome = s.explainUnhealthy(d, explained)
		if outcome == nil && d.Status == structs.DeploymentRunning {
			outcome = s.explainStall(d)
		}
		return outcome != nil || d.Status != structs.DeploymentRunning || awaitsPromotion(d)
	})
	switch {
	case err != nil || outcome != nil:
		return errors.Join(err, outcome)
	case d.Status == structs.DeploymentSuccessful:
		s.paintf(green, "%s", d.StatusDescription)
	case d.Status == structs.DeploymentPaused:
		s.linef("The deployment is paused. Let it go on with: %s", s.hint("deployment resume", s.id(id)))
	case d.Status == structs.DeploymentRunning:
		s.linef("The canaries are healthy. Accept them with: %s", s.hint("deployment promote", s.id(id)))
	default:
		s.paintf(red, "%s", d.StatusDescription)
		return exitFailed
	}
	return nil
}

// explainUnhealthy prints the causes that are not in explained yet.
func (s *session) explainUnhealthy(d *api.Deployment, explained map[string]bool) error {
	unhealthy := 0
	for _, part := range d.TaskGroups {
		unhealthy += part.UnhealthyAllocs
	}
	if len(explained) >= min(unhealthy, maxNarrated) {
		return nil
	}
	allocs, err := fetch[[]*api.AllocationStub](s, "deployment/allocations/"+d.ID, nil)
	for _, alloc := range allocs {
		if verdict := alloc.DeploymentStatus; verdict.Healthy != nil && !*verdict.Healthy && !explained[alloc.ID] && len(explained) < maxNarrated {
			s.paintf(yellow, "  %s %s is unhealthy: %s", s.id(alloc.ID), alloc.Name, verdict.Cause)
			explained[alloc.ID] = true
		}
	}
	return err
}

// explainStall returns exitWaiting, having said why, if replicas of the job wait for room.
func (s *session) explainStall(d *api.Deployment) error {
	blocked, err := fetch[[]*api.Evaluation](s, api.JobPath(d.JobID)+"/evaluations", url.Values{"status": {structs.EvalStatusBlocked}})
	if err != nil || len(blocked) == 0 {
		return err
	}
	s.failures(blocked[0].FailedTGAllocs)
	s.linef("The deployment goes on by itself once there is room. Ask again with: %s", s.hint("job explain", d.JobID))
	return exitWaiting
}
