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
