package command

import (
	"fmt"
	"io"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/base/version"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print Berth's version",
		Example:           "berth version",
		Args:              cli.Takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		Run:               func(cmd *cobra.Command, _ []string) { printVersion(cmd.OutOrStdout()) },
	}
}

// addVersionFlags makes -version and -v stand for the version command.
func addVersionFlags(root *cobra.Command) {
	var asked bool
	root.Flags().BoolVar(&asked, "version", false, "Print Berth's version")
	root.Flags().BoolVar(&asked, "v", false, "")
	root.Flags().Lookup("v").Hidden = true
	showHelp := root.RunE
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if !asked {
			return showHelp(cmd, args)
		}
		printVersion(cmd.OutOrStdout())
		return nil
	}
}

func printVersion(w io.Writer) {
	fmt.Fprintf(w, "Berth v%s\n", version.Number)
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				fmt.Fprintf(w, "Revision %s\n", setting.Value)
			}
		}
	}
	fmt.Fprintf(w, "Job files and API as of Nomad %s\n", version.Nomad)
}
