package config

import (
	"os"
	"testing"

	"github.com/shoenig/test/must"
)

func TestThePackagedExampleIsClosedToItsTasks(t *testing.T) {
	text, err := os.ReadFile("../../../examples/agent.hcl")
	must.NoError(t, err)
	c, err := load(t, false, "agent.hcl", string(text))
	must.NoError(t, err)
	must.True(t, c.ACL.Enabled)
	must.False(t, c.insecure)
	must.SliceContains(t, c.OwnFiles(), c.Server.Keyring.KeyFile)
}
