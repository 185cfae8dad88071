package job

import (
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
)

func DeploymentCommand() *cobra.Command {
	return cli.NewGroup("deployment", "Watch and steer the rollout of a job's version",
		newDeploymentListCommand(), newDeploymentStatusCommand(), newPromoteCommand("deployment", "DEPLOYMENT", findDeployment),
		newSteerCommand("pause", "Hold a deployment where it is", "pause", api.DeploymentRequest{Pause: true}),
		newSteerCommand("resume", "Let a paused deployment go on", "pause", api.DeploymentRequest{}),
		newSteerCommand("fail", "End a deployment and, with auto_revert, go back to the last stable version",
			"fail", api.DeploymentRequest{}))
}

func findDeployment(s *cli.Session, prefix string) (*api.Deployment, error) {
	matches, err := cli.Fetch[[]*api.Deployment](s, "deployments", s.Anywhere(prefix))
	if err != nil {
		return nil, err
	}
	d, err := cli.Only(matches, "deployment", prefix, s.Hint("deployment list", ""),
		func(d *api.Deployment) string { return d.ID + "  " + d.JobID })
	if err == nil {
		s.Client.Namespace = d.Namespace
	}
	return d, err
}

func newDeploymentListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List deployments, newest first", Example: "berth deployment list", Args: cli.Takes(0, 0)}
	cli.AddPageFlags(cmd)
	cli.AddFormatFlags(cmd)
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error { return listDeployments(s, "deployments") })
}

func listDeployments(s *cli.Session, path string) error {
	return cli.ShowList(s, path, url.Values{"reverse": {"true"}}, "No deployments", func(list []*api.Deployment) {
		t := cli.Table{{"ID", "Job ID", "Job Version", "Status", "Description"}}
		for _, d := range list {
			t.Add(s.ID(d.ID), d.JobID, d.JobVersion, d.Status, d.StatusDescription)
		}
		s.Table(t)
	})
}

func newDeploymentStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status DEPLOYMENT",
		Short: "Show how far a deployment has come",
		Example: `berth deployment status 8ab3c0de
			berth deployment status -monitor 8ab3c0de`,
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.Completes(api.SearchDeployments),
	}
	monitor := cmd.Flags().Bool("monitor", false, "Watch it until it ends or needs an operator")
	cli.AddFormatFlags(cmd)
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		d, err := findDeployment(s, args[0])
		switch {
		case err != nil:
			return err
		case s.WantsData():
			return s.PrintData(d)
		case *monitor:
			return progress.FollowDeployment(s, s.Ctx, d.ID)
		}
		return showDeployment(s, d)
	})
}

func showDeployment(s *cli.Session, d *api.Deployment) error {
	var head cli.Table
	head.Add("ID", s.ID(d.ID))
	head.Add("Job ID", d.JobID)
	head.Add("Job Version", d.JobVersion)
	head.Add("Status", d.Status)
	head.Add("Description", d.StatusDescription)
	s.Fields(head)
	t := cli.Table{{"Task Group", "Auto Revert", "Promoted", "Desired", "Canaries", "Placed", "Healthy", "Unhealthy", "Progress Deadline"}}
	for _, name := range cli.SortedKeys(d.TaskGroups) {
		part, deadline := d.TaskGroups[name], "-"
		if !part.RequireProgressBy.IsZero() && progress.IsActive(d) {
			deadline = "in " + time.Until(part.RequireProgressBy).Round(time.Second).String()
		} else if part.WaitsForRoom && progress.IsActive(d) {
			deadline = "none while it waits for room"
		}
		t.Add(name, part.AutoRevert, part.Promoted, part.DesiredTotal, part.DesiredCanaries,
			part.PlacedAllocs, part.HealthyAllocs, part.UnhealthyAllocs, deadline)
	}
	s.Section("Deployed", t)
	return progress.ExplainUnhealthy(s, d, map[string]bool{})
}

func newSteerCommand(name, short, action string, request api.DeploymentRequest) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + " DEPLOYMENT", Short: short, Example: "berth deployment " + name + " 8ab3c0de",
		Args: cli.Takes(1, 1), ValidArgsFunction: cli.Completes(api.SearchDeployments),
	}
	progress.AddProgressFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		d, err := findDeployment(s, args[0])
		if err != nil {
			return err
		}
		return steer(s, d, action, request)
	})
}

func newPromoteCommand(group, argument string, find func(*cli.Session, string) (*api.Deployment, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use: "promote " + argument, Short: "Accept the canaries, and replace the rest of the old version",
		Example: "berth " + group + " promote -group api " + argument, Args: cli.Takes(1, 1),
	}
	groups := cmd.Flags().StringArray("group", nil, "Promote only this `group`; repeatable")
	progress.AddProgressFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		d, err := find(s, args[0])
		if err != nil {
			return err
		}
		return steer(s, d, "promote", api.DeploymentRequest{All: len(*groups) == 0, Groups: *groups})
	})
}

func steer(s *cli.Session, d *api.Deployment, action string, request api.DeploymentRequest) error {
	var result api.DeploymentUpdateResponse
	if err := s.Client.Put(s.Ctx, "deployment/"+action+"/"+d.ID, nil, request, &result); err != nil {
		return err
	}
	d, err := cli.Fetch[*api.Deployment](s, "deployment/"+d.ID, nil)
	if err != nil {
		return err
	}
	s.Linef("Deployment %s of job %q: %s", s.ID(d.ID), d.JobID, d.StatusDescription)
	if result.EvalID == "" {
		return nil
	}
	return progress.Follow(s, result.EvalID)
}
