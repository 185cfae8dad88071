// Package command is Berth's command line.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/access"
	"github.com/berth-scheduler/berth/command/internal/alloc"
	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/job"
	"github.com/berth-scheduler/berth/command/internal/network"
	"github.com/berth-scheduler/berth/command/internal/node"
	"github.com/berth-scheduler/berth/command/internal/operator"
	"github.com/berth-scheduler/berth/command/internal/storage"
)

// Run carries out one command line, given without the program's name, and
// returns its exit code. Commands that wait or stream stop when ctx ends.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand(args...)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if cli.IsFlagCompletion(args) {
		root.SetOut(cli.SingleDashWriter{Writer: stdout})
	}
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	root.SetArgs(cli.DoubleDashes(root, args))

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[cli.ExitCode](err); ok {
		return int(code)
	}
	fmt.Fprintln(stderr, cli.Red.Apply(cli.UsesColor(cmd, stderr), "Error:"), cli.EscapeLines(err.Error()))
	if _, ok := cmd.Annotations[cli.FailsWith255]; ok {
		return 255
	}
	return 1
}

// newRootCommand returns the commands, of which those that args cannot name may lack flags.
func newRootCommand(args ...string) *cobra.Command {
	root := cli.NewGroup("berth", "A cluster scheduler that places work only where it can start",
		newAgentCommand(),
		newDoctorCommand(),
		job.Command(),
		alloc.Command(),
		job.DeploymentCommand(),
		job.EvalCommand(),
		network.ServiceCommand(),
		node.Command(),
		access.NamespaceCommand(),
		access.VarCommand(),
		operator.EventCommand(),
		access.ACLCommand(),
		network.Command(),
		network.IPAMCommand(),
		storage.VolumeCommand(),
		storage.PluginCommand(),
		operator.ServerCommand(),
		operator.Command(),
		operator.SystemCommand(),
		newStatusCommand(),
		access.TLSCommand(),
		newVersionCommand(),
	)
	root.AddCommand(job.Shortcuts()...)
	root.Example = `sudo berth agent -dev
berth job init
berth job run example.nomad.hcl`
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetUsageFunc(cli.PrintUsage)
	root.SetFlagErrorFunc(cli.ExplainFlagError)
	addVersionFlags(root)
	cli.AddConnectionFlags(root, args)
	return root
}
