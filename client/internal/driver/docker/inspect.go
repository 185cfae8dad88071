package docker

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

// Inspect asks a daemon for its version as Probe does, without the driver's files.
func Inspect(ctx context.Context, plugin dockerconf.Plugin) (version string, err error) {
	engine, err := openEngine(plugin)
	if err != nil {
		return "", fmt.Errorf(`%w: correct DOCKER_HOST, or the plugin "docker" block`, err)
	}
	defer engine.closeIdle()
	d := &Driver{config: Config{Plugin: plugin}, engine: engine}
	if info := d.Probe(ctx).Drivers[Name]; !info.Healthy {
		return "", errors.New(info.HealthDescription)
	}
	return d.daemon.Load().version, nil
}
