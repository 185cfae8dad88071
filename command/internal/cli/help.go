package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// connectionFlag annotates the flags that say how to reach a cluster.
const connectionFlag = "connection"

// PrintUsage writes the part of a command's help that follows its description.
func PrintUsage(cmd *cobra.Command) error {
	w := tabwriter.NewWriter(cmd.OutOrStderr(), 0, 0, 3, ' ', 0)
	_, args, _ := strings.Cut(cmd.Use, " ")
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(w, "Usage: %s COMMAND\n\nCommands:\n", cmd.CommandPath())
		for _, sub := range cmd.Commands() {
			if sub.IsAvailableCommand() {
				fmt.Fprintf(w, "  %s\t%s\n", sub.Name(), sub.Short)
			}
		}
	} else {
		fmt.Fprintln(w, strings.TrimSpace(fmt.Sprintf("Usage: %s [flags] %s", cmd.CommandPath(), args)))
	}
	printFlags(w, "Flags", cmd.Flags(), false)
	printFlags(w, "Connection flags", cmd.Flags(), true)
	if cmd.Example != "" {
		fmt.Fprintln(w, "\nExamples:")
		for line := range strings.SplitSeq(cmd.Example, "\n") {
			fmt.Fprintln(w, "  "+strings.TrimSpace(line))
		}
	}
	return w.Flush()
}

func printFlags(w io.Writer, title string, flags *pflag.FlagSet, connection bool) {
	heading := "\n" + title + ":\n"
	flags.VisitAll(func(flag *pflag.Flag) {
		if _, marked := flag.Annotations[connectionFlag]; marked != connection || flag.Hidden || flag.Name == "help" {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		if !slices.Contains([]string{"", "false", "0", "0s", "[]", "-1"}, flag.DefValue) {
			usage += " (default " + flag.DefValue + ")"
		}
		fmt.Fprintf(w, "%s  %s\t%s\n", heading, strings.TrimSpace("-"+flag.Name+" "+value), usage)
		heading = ""
	})
}
