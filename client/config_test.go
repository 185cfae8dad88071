package client

import (
	"cmp"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

func TestContainersGetTheLimitOnProcessesOfExecTasks(t *testing.T) {
	for _, configured := range []int64{0, 100} {
		config := Config{StateDir: "state", AllocDir: "alloc", Servers: []string{"127.0.0.1:4647"}}
		config.Docker = &dockerconf.Plugin{PidsLimit: configured}
		config, err := config.complete()
		must.NoError(t, err)
		must.Positive(t, config.Docker.PidsLimit)
		must.Eq(t, cmp.Or(configured, cgroup.PidsLimit(0)), config.Docker.PidsLimit)
		must.Eq(t, strconv.FormatInt(config.Docker.PidsLimit, 10), config.consent()["consent.docker.pids_limit"])
	}
}
