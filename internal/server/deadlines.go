package server

import (
	"context"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const deadlineTick = 250 * time.Millisecond

// enforceDeadlines fails overdue deployments, moves drains on, and lifts old ceilings.
func (s *Server) enforceDeadlines(ctx context.Context) {
	var watched []string // the nodes that drain or have a ceiling
	for seen := uint64(0); pause(ctx, deadlineTick); {
		snapshot, now := s.store.Snapshot(), time.Now()
		if index := snapshot.IndexOf(state.DrainsTopic); index != seen {
			seen, watched = index, nil
			for node := range snapshot.Nodes("") {
				if node.Draining() || len(node.Ceilings) > 0 {
					watched = append(watched, node.ID)
				}
			}
		}
		for _, command := range dueCommands(snapshot, watched, now) {
			if _, err := s.write(ctx, command); err != nil && ctx.Err() == nil {
				s.log.Warn("cannot act on a deadline yet", "error", err)
			}
		}
	}
}

func dueCommands(snapshot *state.Snapshot, nodeIDs []string, now time.Time) (due []state.Command) {
	for _, id := range snapshot.OverdueDeployments(now) {
		due = append(due, &state.FailDeployment{Stamp: newStamp(), ID: id, Overdue: true})
	}
	for _, id := range nodeIDs {
		node := snapshot.Node(id)
		if node == nil {
			continue
		}
		if snapshot.DrainDue(node, now) {
			due = append(due, &state.AdvanceDrain{Stamp: newStamp(), NodeID: id})
		}
		if slices.ContainsFunc(node.Ceilings, func(c structs.AttachCeiling) bool { return c.Until <= now.UnixNano() }) {
			due = append(due, &state.LiftCeilings{Time: now.UnixNano(), NodeID: id})
		}
	}
	return due
}
