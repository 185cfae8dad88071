package agent

import (
	"slices"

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
type Setting struct {
	Key    []string // the blocks that hold the key, then its name
	Value  string
	Origin string // names the setting in messages
}

// Config is a checked configuration.
type Config struct{ loaded *config.Config }

// LoadConfig reads and checks a configuration. Its error lists every mistake
// with its file and line.
func LoadConfig(sources Sources) (*Config, error) {
	settings := make([]config.Setting, len(sources.Settings))
	for i, setting := range sources.Settings {
		settings[i] = config.Setting(setting)
	}
	loaded, err := config.Load(sources.Dev, sources.Paths, settings)
	if err != nil {
		return nil, err
	}
	loaded.Client.IntroToken = sources.IntroToken
	return &Config{loaded}, nil
}

// Warnings has a line for each key that has no effect.
func (c *Config) Warnings() []string { return slices.Clone(c.loaded.Warnings) }
