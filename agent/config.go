package agent

import (
	"github.com/berth-scheduler/berth/agent/internal/config"
)

// Sources are what a configuration is merged from. Later fields outrank earlier ones.
type Sources struct {
	// Dev starts from a server and a client for trying things out: raw_exec is
	// on, ports are on loopback, and tasks end with the agent.
	Dev bool
	// Paths are HCL or JSON files, or directories of them.
	Paths    []string
	Settings []Setting
	// IntroToken lets the client join, in place of the file intro_token.jwt.
	IntroToken string
}

// Setting gives one key a value, as a command-line flag does.
type Setting = config.Setting

// LoadConfig reads and checks a configuration. Its error lists every mistake
// with its file and line.
func LoadConfig(sources Sources) (*config.Config, error) {
	c, err := config.Load(sources.Dev, sources.Paths, sources.Settings)
	if err == nil {
		c.IntroToken = sources.IntroToken
	}
	return c, err
}
