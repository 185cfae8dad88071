// Package job has the commands for jobs, their deployments and their evaluations.
package job

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/alloc"
	"github.com/berth-scheduler/berth/command/internal/cli"
)

func Command() *cobra.Command {
	return cli.NewGroup("job", "Run jobs and look after them",
		newJobDispatchCommand(), newJobPeriodicCommand(),
		newJobInitCommand(), newJobValidateCommand(), newJobPlanCommand(),
		newJobRunCommand(), newJobExplainCommand(), newJobActionCommand(),
		newJobHistoryCommand(), newJobRevertCommand(), newJobDeploymentsCommand(), newPromoteCommand("job", "JOB", latestDeployment),
		newJobStatusCommand(), newJobInspectCommand(), newJobScaleCommand(), newJobStopCommand())
}

// Shortcuts returns the commands that Nomad also has at the top level.
func Shortcuts() []*cobra.Command {
	commands := []*cobra.Command{
		newJobInitCommand(), newJobValidateCommand(), newJobPlanCommand(), newJobRunCommand(),
		newJobInspectCommand(), newJobStopCommand(), alloc.LogsCommand(), alloc.FSCommand(), alloc.ExecCommand(), newJobActionCommand(),
	}
	for _, cmd := range commands {
		cmd.Hidden = true
		cmd.Example = strings.NewReplacer("berth job ", "berth ", "berth alloc ", "berth ").Replace(cmd.Example)
	}
	return commands
}
