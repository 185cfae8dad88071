package config

import (
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client"
)

func TestDrainOnShutdown(t *testing.T) {
	for block, want := range map[string]*client.DrainConfig{
		``:                     nil,
		`drain_on_shutdown {}`: {Deadline: time.Hour},
		`drain_on_shutdown { deadline = "5m" force = true ignore_system_jobs = true }`: {
			Deadline: 5 * time.Minute, Force: true, IgnoreSystemJobs: true,
		},
	} {
		c, err := load(t, true, "a.hcl", "leave_on_terminate = true client { "+block+" }")
		must.NoError(t, err)
		must.Eq(t, want, c.Client.DrainOnShutdown)
		must.SliceEmpty(t, c.Warnings)
	}
	c, err := load(t, true, "a.hcl", "client { drain_on_shutdown {} }")
	must.NoError(t, err)
	must.StrContains(t, strings.Join(c.Warnings, "\n"), "set leave_on_terminate or leave_on_interrupt")
	_, err = load(t, true, "a.hcl", `client { drain_on_shutdown { deadline = "soon" } }`)
	must.ErrorContains(t, err, "client.drain_on_shutdown.deadline")
}
