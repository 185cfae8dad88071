// Package tunnel has the nodes replace their WireGuard keys by age, and removes
// the cluster network's old tunnel once no node needs it.
package tunnel

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	defaultRotation = 7 * 24 * time.Hour
	// recheck is how often the nodes are looked at during a change.
	recheck = 500 * time.Millisecond
	// A change that lasts is logged after firstWarning, and then every warningPeriod.
	firstWarning, warningPeriod = 30 * time.Second, 10 * time.Minute
	maxHoldsLogged              = 5
)

type keeper struct {
	log      hclog.Logger
	store    *state.Store
	rotation time.Duration
	write    func(context.Context, state.Command) error

	// warnAt is zero unless a change is under way.
	warnAt time.Time
}

// Run does so until ctx ends. A rotation of 0 stands for the default.
func Run(ctx context.Context, log hclog.Logger, store *state.Store, rotation time.Duration, write func(context.Context, state.Command) error) {
	k := &keeper{log: log, store: store, rotation: cmp.Or(rotation, defaultRotation), write: write}
	loop := controller.Loop{
		Log: log, Goal: "change the cluster network's tunnel", Store: store, Topic: state.RoutesTopic, Gap: recheck / 5, Period: time.Hour,
	}
	loop.Run(ctx, func(ctx context.Context) (time.Time, error) { return k.pass(ctx, time.Now()) })
}

func (k *keeper) pass(ctx context.Context, now time.Time) (due time.Time, err error) {
	snapshot := k.store.Snapshot()
	tunnels := snapshot.Tunnels()
	if tunnels.Changing() {
		return now.Add(recheck), k.retire(ctx, snapshot, now)
	}
	k.warnAt = time.Time{}
	if !tunnels.Encrypted() {
		return time.Time{}, nil
	}
	if due := time.Unix(0, tunnels.KeysMade).Add(k.rotation); now.Before(due) {
		return due, nil
	}
	k.log.Info("having the nodes replace their WireGuard keys")
	return time.Time{}, k.write(ctx, &state.RotateTunnelKeys{Time: now.UnixNano(), Change: tunnels.Change})
}

func (k *keeper) retire(ctx context.Context, snapshot *state.Snapshot, now time.Time) error {
	if k.warnAt.IsZero() {
		k.warnAt = now.Add(firstWarning)
	}
	warn := now.After(k.warnAt)
	// The causes come first: a node that is old or down makes all the others wait too.
	var causes, others []string
	for record := range snapshot.NodeRecords() {
		switch hold := snapshot.TunnelHold(record, now); {
		case hold == "":
		case !warn:
			return nil
		case record.Node.FeatureLevel < feature.Encryption || record.Node.Status == structs.NodeStatusDown:
			causes = append(causes, hold)
		default:
			others = append(others, hold)
		}
	}
	tunnels := snapshot.Tunnels()
	if holds := slices.Concat(causes, others); len(holds) > 0 {
		k.warnAt = now.Add(warningPeriod)
		k.log.Warn("the cluster network keeps its old tunnel", "encrypted", tunnels.Encrypted(), "nodes", len(holds),
			"causes", strings.Join(holds[:min(len(holds), maxHoldsLogged)], "; "))
		return nil
	}
	k.log.Info("all nodes use the new tunnel; removing the old one", "backend", snapshot.ClusterNetwork().Backend)
	return k.write(ctx, &state.RetireTunnels{Change: tunnels.Change})
}
