package client

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

func TestDockerDurationsDefault(t *testing.T) {
	must.Eq(t, dockerconf.Plugin{ImagePullTimeout: 5 * time.Minute, PullActivityTimeout: time.Second, DanglingPeriod: 5 * time.Minute},
		DockerConfig{PullActivityTimeout: time.Second}.withDefaults())
}
