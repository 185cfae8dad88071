package e2e

import "testing"

func TestJobInitRunsOnAnAgentWithDefaultDrivers(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-server", "-client", "-network-interface", "lo")
	a.configure("drivers", `plugin "raw_exec" { config { enabled = false } }`)
	a.start()
	file := a.path("example.nomad.hcl")
	a.berth("job", "init", file)
	a.berth("job", "run", file)
	a.shows("example.app[0] has 127.0.0.1:", "alloc", "logs", "-job", "example")
}
