package command

import (
	"strings"

	"github.com/spf13/cobra"
)

func newJobCommand() *cobra.Command {
	return newGroup("job", "Run jobs and look after them",
		newJobDispatchCommand(), newJobPeriodicCommand(),
		newJobInitCommand(), newJobValidateCommand(), newJobPlanCommand(), newJobRunCommand(), newJobExplainCommand(), newJobActionCommand(),
		newJobHistoryCommand(), newJobRevertCommand(), newJobDeploymentsCommand(), newPromoteCommand("job", "JOB", (*session).latestDeployment),
		newJobStatusCommand(), newJobInspectCommand(), newJobScaleCommand(), newJobStopCommand())
}

// shortcuts returns the commands that Nomad also has at the top level.
func shortcuts() []*cobra.Command {
	commands := []*cobra.Command{
		newJobInitCommand(), newJobValidateCommand(), newJobPlanCommand(), newJobRunCommand(),
		newJobInspectCommand(), newJobStopCommand(), newAllocLogsCommand(), newAllocFSCommand(), newAllocExecCommand(), newJobActionCommand(),
	}
	for _, cmd := range commands {
		cmd.Hidden = true
		cmd.Example = strings.NewReplacer("berth job ", "berth ", "berth alloc ", "berth ").Replace(cmd.Example)
	}
	return commands
}
