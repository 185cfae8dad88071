package server

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/server/controller/eni"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// ManageNode says whether a node may give out ENIs, and returns the write's index.
func (s *Server) ManageNode(ctx context.Context, nodeID string, managed bool) (uint64, error) {
	return indexOf(s.write(ctx, &state.ManageNode{Time: time.Now().UnixNano(), NodeID: nodeID, Managed: managed}))
}

// keepCloud runs the ENI controller, if the server has a cloud.
func (s *Server) keepCloud(ctx context.Context) {
	if s.config.Cloud == nil {
		return
	}
	eni.Run(ctx, eni.Config{
		Cloud: s.config.Cloud, Settings: s.config.CloudSettings, Store: s.store, ConfirmLeading: s.AwaitConsistent, Log: s.log.Named("eni"),
		Write: func(ctx context.Context, command state.Command) error {
			_, err := s.write(ctx, command)
			return err
		},
	})
}
