package runner

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	batch   = structs.JobTypeBatch
	service = structs.JobTypeService
)

// serving returns a machine on which every task has started.
func serving(t *testing.T) *machine {
	m := newMachine(t, service, "init:prestart", "side:prestart:sidecar", "main", "after:poststart", "last:poststop")
	m.startAgent()
	m.expectWholeLifecycle()
	return m
}

func (m *machine) expectWholeLifecycle(first ...string) {
	m.t.Helper()
	m.expect(time.Minute, append(first, "+init", "+side")...)
	m.startTime["main"] = time.Minute
	m.exit("init", 0)
	m.expect(time.Second, "+main")
	m.expect(time.Minute, "+after")
	m.exit("after", 0)
	m.expect(time.Minute)
}

func TestLifecycleRunsAgainOnlyIfTheSetUpWasLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := serving(t)
		m.restartAgent(func() {})
		m.expect(time.Minute)

		m.restartAgent(m.reboot)
		m.expectWholeLifecycle()

		m.restartAgent(func() { m.networkLost = true })
		m.expectWholeLifecycle("-main", "-side")
	})
}

func TestRebootRepeatsNoFinishedMainTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, batch, "init:prestart", "done", "slow", "after:poststart", "last:poststop")
		m.startAgent()
		m.exit("init", 0)
		m.exit("done", 0)
		m.exit("after", 0)
		m.expect(time.Minute, "+init", "+done", "+slow", "+after")

		m.restartAgent(m.reboot)
		m.expect(time.Minute, "+init")
		m.exit("init", 0)
		m.expect(time.Minute, "+slow", "+after")
		m.exit("after", 0)
		m.expect(time.Minute)

		// With no main task left, there is nothing to prepare for.
		m.restartAgent(func() {
			m.exit("slow", 0)
			m.reboot()
		})
		m.expect(time.Minute, "+last")
	})
}

func TestPoststopRunsAfterAStopDuringAReboot(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*structs.Allocation)
		want      []string
	}{
		"stopped": {func(a *structs.Allocation) { a.DesiredStatus = structs.AllocDesiredStop }, []string{"+last"}},
		"lost":    {func(a *structs.Allocation) { a.ClientStatus = structs.AllocClientLost }, []string{"+last"}},
		"lost with a volume": {func(a *structs.Allocation) {
			a.ClientStatus = structs.AllocClientLost
			a.Volumes = []structs.AllocatedVolume{{ID: "v"}}
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := serving(t)
				m.restartAgent(func() {
					m.reboot()
					m.alloc.ModifyIndex++
					c.meanwhile(m.alloc)
				})
				m.expect(time.Minute, c.want...)
				if c.want != nil {
					m.exit("last", 0)
					m.expect(time.Minute)
				}
				must.True(t, m.Status().Report.Vacated)
			})
		})
	}
}

func TestPoststopSurvivesARebootDuringTheStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, service, "main", "last:poststop")
		m.spec("main").ShutdownDelay = time.Hour
		m.startAgent()
		m.expect(time.Second, "+main")
		m.alloc.DesiredStatus = structs.AllocDesiredStop
		m.Assign(m.alloc)
		m.expect(time.Second)
		m.restartAgent(m.reboot)
		m.expect(time.Minute, "+last")
	})
}

func TestRestartOfAllTasksOverlapsNoPhases(t *testing.T) {
	for name, c := range map[string]struct {
		prepare   func(*machine)
		signalled []string
	}{
		"while all run": {func(*machine) {}, []string{"-main", "-side"}},
		"while main waits for its restart": {func(m *machine) {
			m.exit("main", 1)
			m.expect(0)
		}, []string{"-side"}},
		"while main is starting": {func(m *machine) {
			m.exit("main", 1)
			m.expect(2*time.Second, "+main")
		}, []string{"-main", "-side"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := serving(t)
				c.prepare(m)
				must.NoError(t, m.RestartAll(t.Context(), "test"))
				m.expectWholeLifecycle(c.signalled...)
			})
		})
	}
}

func TestRestartOfAllTasksIncludesOneThatFinishesDuringTheDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, batch, "init:prestart", "main")
		m.alloc.Group().ShutdownDelay = time.Minute
		m.startAgent()
		m.exit("init", 0)
		m.expect(time.Second, "+init", "+main")
		must.NoError(t, m.RestartAll(t.Context(), "test"))
		m.exit("main", 0)
		m.exit("init", 0)
		m.expect(time.Second, "+init", "+main")
	})
}

func TestPoststopWaitsForAStoppedPrestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, service, "init:prestart", "main", "last:poststop")
		m.spec("init").ShutdownDelay = time.Minute
		m.startAgent()
		m.expect(time.Second, "+init")
		m.Stop()
		m.expect(59 * time.Second)
		m.expect(time.Second, "-init", "+last")
	})
}

func TestEveryStopAndRestartWaitsOutBothDelays(t *testing.T) {
	restart := func(task string, asFailure bool) func(*machine) {
		return func(m *machine) { must.NoError(m.t, m.Restart(m.t.Context(), task, "test", asFailure)) }
	}
	for name, c := range map[string]struct {
		cause func(*machine)
		then  []string
	}{
		"a stop":         {func(m *machine) { m.Stop() }, []string{"-side"}},
		"a cut-off":      {func(m *machine) { m.CutOff() }, []string{"-side"}},
		"a leader's end": {func(m *machine) { m.exit("leader", 0) }, []string{"-side"}},
		"a restart":      {restart("web", false), []string{"+web"}},
		"a failed check": {restart("web", true), nil},
		"a restart of those that run": {func(m *machine) {
			m.exit("leader", 1)
			synctest.Wait()
			restart("", false)(m)
		}, []string{"-side", "+side", "+web", "+leader"}},
		"a sibling's failure": {func(m *machine) {
			m.spec("leader").RestartPolicy.Attempts = new(0)
			m.exit("leader", 1)
		}, []string{"-side"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newMachine(t, batch, "leader", "web", "side:prestart:sidecar")
				m.alloc.Group().ShutdownDelay = 10 * time.Second
				m.spec("web").ShutdownDelay = 5 * time.Second
				m.spec("leader").Leader = true
				m.startAgent()
				m.expect(time.Minute, "+leader", "+web", "+side")

				c.cause(m)
				m.expect(9 * time.Second)
				must.True(t, m.Status().Runs["web"].Stopping)
				// A new agent goes on with the same delay.
				m.restartAgent(func() {})
				if name == "a stop" || name == "a cut-off" {
					m.expect(time.Second, "-leader")
				} else {
					m.expect(time.Second)
				}
				m.expect(5*time.Second - 1)
				m.expect(1, append(c.then, "-web")...)
			})
		})
	}
}

func TestSidecarWaitsOutTheGroupsDelayOnlyIfItServes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, service, "web", "logs:poststart:sidecar", "proxy:poststart:sidecar")
		m.alloc.Group().ShutdownDelay = time.Minute
		m.alloc.Group().Services = []*structs.Service{{TaskName: "proxy"}}
		m.startAgent()
		m.expect(time.Second, "+web", "+logs", "+proxy")
		must.NoError(t, m.Restart(t.Context(), "logs", "test", false))
		must.NoError(t, m.Restart(t.Context(), "proxy", "test", false))
		m.expect(59*time.Second, "-logs", "+logs")
		m.expect(time.Second, "-proxy", "+proxy")
	})
}
