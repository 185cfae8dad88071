// Package command is Berth's command line.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

// Run carries out one command line, given without the program's name, and
// returns its exit code. Commands that wait or stream stop when ctx ends.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if isFlagCompletion(args) {
		root.SetOut(singleDashWriter{stdout})
	}
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	root.SetArgs(doubleDashes(root, args))

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	fmt.Fprintln(stderr, red.apply(usesColor(cmd, stderr), "Error:"), escapeLines(err.Error()))
	if _, ok := cmd.Annotations[failsWith255]; ok {
		return 255
	}
	return 1
}

// exitCode ends a command that has already said all it has to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// failsWith255 annotates a command for which exit code 1 is an answer.
const failsWith255 = "fails-with-255"

func newRootCommand() *cobra.Command {
	root := newGroup("berth", "A cluster scheduler that places work only where it can start",
		newAgentCommand(),
		newDoctorCommand(),
		newJobCommand(),
		newAllocCommand(),
		newDeploymentCommand(),
		newEvalCommand(),
		newServiceCommand(),
		newNodeCommand(),
		newNamespaceCommand(),
		newVarCommand(),
		newEventCommand(),
		newACLCommand(),
		newIPAMCommand(),
		newVolumeCommand(),
		newPluginCommand(),
		newServerCommand(),
		newOperatorCommand(),
		newSystemCommand(),
		newStatusCommand(),
		newTLSCommand(),
		newVersionCommand(),
	)
	root.AddCommand(shortcuts()...)
	root.Example = `berth agent -dev
berth job init
berth job run example.nomad.hcl`
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetUsageFunc(printUsage)
	root.SetFlagErrorFunc(explainFlagError)
	addVersionFlags(root)
	return root
}

// newGroup returns a command that only holds others.
func newGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:                        name,
		Short:                      short,
		SuggestionsMinimumDistance: 2,
		Args:                       refuseUnknownCommand,
		ValidArgsFunction:          cobra.NoFileCompletions,
		// A mistyped command is the better thing to report than its flags.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmd.Help(); err != nil {
				return err
			}
			return exitCode(1)
		},
	}
	group.AddCommand(commands...)
	return group
}

func refuseUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	problem := fmt.Sprintf("%q has no command %q", cmd.CommandPath(), args[0])
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		problem += fmt.Sprintf("; did you mean %q?", near[0])
	}
	return usageError(cmd, "%s", problem)
}

// usageError reports a mistake in the command line itself.
func usageError(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%s\nRun \"%s -h\" for help", fmt.Sprintf(format, args...), cmd.CommandPath())
}

// takes accepts from least to most arguments; a negative most means any number.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		_, wanted, _ := strings.Cut(cmd.Use, " ")
		switch {
		case len(args) < least:
			return usageError(cmd, "%q needs %s", cmd.CommandPath(), wanted)
		case most >= 0 && len(args) > most:
			return usageError(cmd, "unexpected argument %q", args[most])
		}
		return nil
	}
}
