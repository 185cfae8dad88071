// Package timer writes what the leader must write because time has passed.
package timer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const tick = 250 * time.Millisecond

// Run acts on deadlines until ctx ends. The caller leads the cluster, and write returns once a command is applied.
func Run(ctx context.Context, log hclog.Logger, store *state.Store, stamp func() state.Stamp,
	write func(context.Context, state.Command) error,
) {
	var watch Watch
	controller.Every(ctx, log, "act on a deadline", tick, func(ctx context.Context) (err error) {
		for _, command := range watch.Due(store.Snapshot(), time.Now(), stamp) {
			err = errors.Join(err, write(ctx, command))
		}
		return err
	})
}

// Watch spares each look a pass over all nodes. Its zero value is ready for use.
type Watch struct {
	seen  uint64
	nodes []string // those that drain or have a ceiling
}

// Due returns the commands that fail overdue deployments, move drains on, and lift old ceilings.
func (w *Watch) Due(snapshot *state.Snapshot, now time.Time, stamp func() state.Stamp) (due []state.Command) {
	for _, id := range snapshot.OverdueDeployments(now) {
		due = append(due, &state.FailDeployment{Stamp: stamp(), ID: id, Overdue: true})
	}
	for _, id := range w.watched(snapshot) {
		node := snapshot.Node(id)
		if node == nil {
			continue
		}
		if snapshot.DrainDue(node, now) {
			due = append(due, &state.AdvanceDrain{Stamp: stamp(), NodeID: id})
		}
		if slices.ContainsFunc(node.Ceilings, func(c structs.AttachCeiling) bool { return c.Until <= now.UnixNano() }) {
			due = append(due, &state.LiftCeilings{Time: now.UnixNano(), NodeID: id})
		}
	}
	return due
}

func (w *Watch) watched(snapshot *state.Snapshot) []string {
	if index := snapshot.IndexOf(state.DrainsTopic); index != w.seen {
		w.seen, w.nodes = index, nil
		for node := range snapshot.Nodes("") {
			if node.Draining() || len(node.Ceilings) > 0 {
				w.nodes = append(w.nodes, node.ID)
			}
		}
	}
	return w.nodes
}
