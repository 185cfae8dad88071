package server

import (
	"context"

	"github.com/berth-scheduler/berth/internal/server/controller/eni"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// keepCloud runs the ENI controller, if the server has a cloud.
func (s *Server) keepCloud(ctx context.Context) {
	if s.config.Cloud == nil {
		return
	}
	eni.Run(ctx, eni.Config{
		Cloud: s.config.Cloud, Settings: s.config.CloudSettings, Store: s.store, ConfirmLeading: s.AwaitConsistent, Log: s.log.Named("eni"),
		Write: func(ctx context.Context, command state.Command) error {
			_, err := s.Write(ctx, command)
			return err
		},
	})
}
