package agent

import (
	"context"

	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/server"
)

// openCloud gives a server the provider that its cloud block names, if it has one.
func (a *Agent) openCloud(settings *server.Config) (err error) {
	block := a.config.Server.CloudBlock
	if block == nil {
		return nil
	}
	a.cloudCalls = cloud.NewMetrics()
	settings.CloudSettings = *block
	settings.Cloud, err = cloud.Open(context.Background(), *block, a.cloudCalls)
	settings.VolumeLocator = settings.Cloud
	return err
}
