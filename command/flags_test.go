package command

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/command/internal/cli"
)

func TestFlagsOfTheCommandToRunAreLeftAlone(t *testing.T) {
	must.Eq(t, strings.Fields("alloc exec --task web --i=false 5e3a ls -la -task x"),
		cli.DoubleDashes(newRootCommand(), strings.Fields("alloc exec -task web -i=false 5e3a ls -la -task x")))
}

func TestOnlyTheNamedCommandGetsConnectionFlags(t *testing.T) {
	job := cli.Subcommand(newRootCommand("help", "job", "status"), "job")
	must.NotNil(t, cli.Subcommand(job, "status").Flags().Lookup("address"))
	must.Nil(t, cli.Subcommand(job, "run").Flags().Lookup("address"))
}
