package job

import (
	_ "embed"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
)

//go:embed example.nomad.hcl
var exampleJob []byte

func newJobInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write an example job file",
		Long:  "Write an example job file, example.nomad.hcl unless another is named.",
		Example: `berth job init
			berth job init -short web.nomad.hcl`,
		Args: cli.Takes(0, 1),
	}
	short := cmd.Flags().Bool("short", false, "Leave out the comments")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, text := append(args, "example.nomad.hcl")[0], exampleJob
		if *short {
			text = regexp.MustCompile(`(?m)^ *#.*\n`).ReplaceAll(text, nil)
		}
		if err := cli.WriteNewFile(path, text); err != nil {
			return err
		}
		out := cli.Printer{Out: cmd.OutOrStdout()}
		out.Linef("Example job file written to %s", path)
		out.Linef("Run it with: berth job run %s", cli.ShellQuote(path))
		return nil
	}
	return cmd
}
