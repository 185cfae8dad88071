package command

import (
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newDeploymentCommand() *cobra.Command {
	return newGroup("deployment", "Watch and steer the rollout of a job's version",
		newDeploymentListCommand(), newDeploymentStatusCommand(), newPromoteCommand("deployment", "DEPLOYMENT", (*session).findDeployment),
		newSteerCommand("pause", "Hold a deployment where it is", "pause", api.DeploymentRequest{Pause: true}),
		newSteerCommand("resume", "Let a paused deployment go on", "pause", api.DeploymentRequest{}),
		newSteerCommand("fail", "End a deployment and, with auto_revert, go back to the last stable version", "fail", api.DeploymentRequest{}))
}

func (s *session) findDeployment(prefix string) (*api.Deployment, error) {
	matches, err := fetch[[]*api.Deployment](s, "deployments", s.anywhere(prefix))
	if err != nil {
		return nil, err
	}
	d, err := only(matches, "deployment", prefix, s.hint("deployment list", ""), func(d *api.Deployment) string { return d.ID + "  " + d.JobID })
	if err == nil {
		s.client.Namespace = d.Namespace
	}
	return d, err
}

func newDeploymentListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List deployments, newest first", Example: "berth deployment list", Args: takes(0, 0)}
	addPageFlags(cmd)
	addFormatFlags(cmd)
	addVerboseFlag(cmd)
	return connected(cmd, func(s *session, _ []string) error { return s.listDeployments("deployments") })
}

func (s *session) listDeployments(path string) error {
	return showList(s, path, url.Values{"reverse": {"true"}}, "No deployments", func(list []*api.Deployment) {
		t := table{{"ID", "Job ID", "Job Version", "Status", "Description"}}
		for _, d := range list {
			t.add(s.id(d.ID), d.JobID, d.JobVersion, d.Status, d.StatusDescription)
		}
		s.table(t)
	})
}

func newDeploymentStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status DEPLOYMENT",
		Short: "Show how far a deployment has come",
		Example: `berth deployment status 8ab3c0de
			berth deployment status -monitor 8ab3c0de`,
		Args:              takes(1, 1),
		ValidArgsFunction: completes(api.SearchDeployments),
	}
	monitor := cmd.Flags().Bool("monitor", false, "Watch it until it ends or needs an operator")
	addFormatFlags(cmd)
	addVerboseFlag(cmd)
	return connected(cmd, func(s *session, args []string) error {
		d, err := s.findDeployment(args[0])
		switch {
		case err != nil:
			return err
		case s.wantsData():
			return s.printData(d)
		case *monitor:
			return s.followDeployment(s.ctx, d.ID)
		}
		return s.showDeployment(d)
	})
}

func (s *session) showDeployment(d *api.Deployment) error {
	var head table
	head.add("ID", s.id(d.ID))
	head.add("Job ID", d.JobID)
	head.add("Job Version", d.JobVersion)
	head.add("Status", d.Status)
	head.add("Description", d.StatusDescription)
	s.fields(head)
	t := table{{"Task Group", "Auto Revert", "Promoted", "Desired", "Canaries", "Placed", "Healthy", "Unhealthy", "Progress Deadline"}}
	for _, name := range sortedKeys(d.TaskGroups) {
		part, deadline := d.TaskGroups[name], "-"
		if !part.RequireProgressBy.IsZero() && isActive(d) {
			deadline = "in " + time.Until(part.RequireProgressBy).Round(time.Second).String()
		} else if part.WaitsForRoom && isActive(d) {
			deadline = "none while it waits for room"
		}
		t.add(name, part.AutoRevert, part.Promoted, part.DesiredTotal, part.DesiredCanaries, part.PlacedAllocs, part.HealthyAllocs, part.UnhealthyAllocs, deadline)
	}
	s.section("Deployed", t)
	return s.explainUnhealthy(d, map[string]bool{})
}

func newSteerCommand(name, short, action string, request api.DeploymentRequest) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + " DEPLOYMENT", Short: short, Example: "berth deployment " + name + " 8ab3c0de",
		Args: takes(1, 1), ValidArgsFunction: completes(api.SearchDeployments),
	}
	addProgressFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		d, err := s.findDeployment(args[0])
		if err != nil {
			return err
		}
		return s.steer(d, action, request)
	})
}

func newPromoteCommand(group, argument string, find func(*session, string) (*api.Deployment, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use: "promote " + argument, Short: "Accept the canaries, and replace the rest of the old version",
		Example: "berth " + group + " promote -group api " + argument, Args: takes(1, 1),
	}
	groups := cmd.Flags().StringArray("group", nil, "Promote only this `group`; repeatable")
	addProgressFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		d, err := find(s, args[0])
		if err != nil {
			return err
		}
		return s.steer(d, "promote", api.DeploymentRequest{All: len(*groups) == 0, Groups: *groups})
	})
}

func (s *session) steer(d *api.Deployment, action string, request api.DeploymentRequest) error {
	var result api.DeploymentUpdateResponse
	if err := s.client.Put(s.ctx, "deployment/"+action+"/"+d.ID, nil, request, &result); err != nil {
		return err
	}
	d, err := fetch[*api.Deployment](s, "deployment/"+d.ID, nil)
	if err != nil {
		return err
	}
	s.linef("Deployment %s of job %q: %s", s.id(d.ID), d.JobID, d.StatusDescription)
	if result.EvalID == "" {
		return nil
	}
	return s.follow(result.EvalID)
}

func healthOf(verdict *api.AllocDeploymentStatus) string {
	health := "unset"
	switch {
	case verdict.Healthy == nil:
	case *verdict.Healthy:
		health = "healthy"
	default:
		health = "unhealthy: " + verdict.Cause
	}
	if verdict.Canary {
		return "canary, " + health
	}
	return health
}
