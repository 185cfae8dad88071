package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// ExitCode ends a command that has already said all it has to say.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// FailsWith255 annotates a command for which exit code 1 is an answer.
const FailsWith255 = "fails-with-255"

// NewGroup returns a command that only holds others.
func NewGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:                        name,
		Short:                      short,
		SuggestionsMinimumDistance: 2,
		Args:                       RefuseUnknownCommand,
		ValidArgsFunction:          cobra.NoFileCompletions,
		// A mistyped command is the better thing to report than its flags.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmd.Help(); err != nil {
				return err
			}
			return ExitCode(1)
		},
	}
	group.AddCommand(commands...)
	return group
}

func RefuseUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	problem := fmt.Sprintf("%q has no command %q", cmd.CommandPath(), args[0])
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		problem += fmt.Sprintf("; did you mean %q?", near[0])
	}
	return UsageError(cmd, "%s", problem)
}

// UsageError reports a mistake in the command line itself.
func UsageError(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%s\nRun \"%s -h\" for help", fmt.Sprintf(format, args...), cmd.CommandPath())
}

// Takes accepts from least to most arguments; a negative most means any number.
func Takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		_, wanted, _ := strings.Cut(cmd.Use, " ")
		switch {
		case len(args) < least:
			return UsageError(cmd, "%q needs %s", cmd.CommandPath(), wanted)
		case most >= 0 && len(args) > most:
			return UsageError(cmd, "unexpected argument %q", args[most])
		}
		return nil
	}
}
