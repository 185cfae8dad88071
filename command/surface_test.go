package command

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-scheduler/berth/internal/testenv/surface"
)

func TestSurfaceOnlyGrows(t *testing.T) {
	surface.Check(t, "testdata/commands.txt", commandLines("", newRootCommand()))
}

// commandLines lists a command under each of its names, with its flags and those below it.
func commandLines(above string, cmd *cobra.Command) (lines []string) {
	for _, name := range append([]string{cmd.Name()}, cmd.Aliases...) {
		path := above + name
		lines = append(lines, path)
		addFlag := func(flag *pflag.Flag) {
			line := path + " -" + flag.Name
			if flag.NoOptDefVal == "" {
				line += " VALUE"
			}
			lines = append(lines, line)
		}
		cmd.LocalFlags().VisitAll(addFlag)
		cmd.InheritedFlags().VisitAll(addFlag)
		for _, sub := range cmd.Commands() {
			lines = append(lines, commandLines(path+" ", sub)...)
		}
	}
	return lines
}
