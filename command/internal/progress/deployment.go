package progress

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func IsActive(d *api.Deployment) bool {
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
	for _, name := range cli.SortedKeys(d.TaskGroups) {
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
	d, err := cli.Fetch[*api.Deployment](p.Session, "deployment/"+p.eval.DeploymentID, nil)
	if err != nil {
		return err
	}
	if outcome != nil && d.JobVersion == 0 { // there is nothing to go back to, and so nothing to wait for
		return outcome
	}
	ctx := p.Ctx
	if wait, _ := p.Cmd.Flags().GetDuration("wait"); p.Cmd.Flags().Changed("wait") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, p.began.Add(wait))
		defer cancel()
	}
	err = FollowDeployment(p.Session, ctx, d.ID)
	if ctx.Err() != nil && p.Ctx.Err() == nil {
		p.Linef("The deployment goes on. See: %s", p.Hint("deployment status", p.ID(d.ID)))
		return outcome
	}
	return err
}

// FollowDeployment tells how a deployment goes, until it ends, needs an operator or runs out of room.
func FollowDeployment(s *cli.Session, ctx context.Context, id string) (outcome error) {
	var d *api.Deployment
	last, explained := "", map[string]bool{}
	err := Watch(ctx, s.Client, "deployment/"+id, url.Values{}, func(latest *api.Deployment) bool {
		d = latest
		if tally := healthTally(d); tally != last {
			s.Linef("Deployment %s: %s", s.ID(id), tally)
			last = tally
		}
		outcome = ExplainUnhealthy(s, d, explained)
		if outcome == nil && d.Status == structs.DeploymentRunning {
			outcome = explainStall(s, d)
		}
		return outcome != nil || d.Status != structs.DeploymentRunning || awaitsPromotion(d)
	})
	switch {
	case err != nil || outcome != nil:
		return errors.Join(err, outcome)
	case d.Status == structs.DeploymentSuccessful:
		s.Paintf(cli.Green, "%s", d.StatusDescription)
	case d.Status == structs.DeploymentPaused:
		s.Linef("The deployment is paused. Let it go on with: %s", s.Hint("deployment resume", s.ID(id)))
	case d.Status == structs.DeploymentRunning:
		s.Linef("The canaries are healthy. Accept them with: %s", s.Hint("deployment promote", s.ID(id)))
	default:
		s.Paintf(cli.Red, "%s", d.StatusDescription)
		return exitFailed
	}
	return nil
}

// ExplainUnhealthy prints the causes that are not in explained yet.
func ExplainUnhealthy(s *cli.Session, d *api.Deployment, explained map[string]bool) error {
	unhealthy := 0
	for _, part := range d.TaskGroups {
		unhealthy += part.UnhealthyAllocs
	}
	if len(explained) >= min(unhealthy, MaxReported) {
		return nil
	}
	allocs, err := cli.Fetch[[]*api.AllocationStub](s, "deployment/allocations/"+d.ID, nil)
	for _, alloc := range allocs {
		if health := alloc.DeploymentStatus; health.Healthy != nil && !*health.Healthy && !explained[alloc.ID] &&
			len(explained) < MaxReported {
			s.Paintf(cli.Yellow, "  %s %s is unhealthy: %s", s.ID(alloc.ID), alloc.Name, health.Cause)
			explained[alloc.ID] = true
		}
	}
	return err
}

// explainStall returns exitWaiting, having said why, if replicas of the job wait for room.
func explainStall(s *cli.Session, d *api.Deployment) error {
	blocked, err := cli.Fetch[[]*api.Evaluation](s, api.JobPath(d.JobID)+"/evaluations", url.Values{"status": {structs.EvalStatusBlocked}})
	if err != nil || len(blocked) == 0 {
		return err
	}
	PrintFailures(s.Printer, blocked[0].FailedTGAllocs)
	s.Linef("The deployment goes on by itself once there is room. Ask again with: %s", s.Hint("job explain", d.JobID))
	return exitWaiting
}
