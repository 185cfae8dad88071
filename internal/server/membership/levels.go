package membership

import (
	"context"
	"fmt"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// RequireLevel refuses what needs a higher level than the cluster's, and names the servers that hold it back.
func (r *Roster) RequireLevel(level int, what string) error {
	current := r.config.Store.Snapshot().Level()
	if level <= current {
		return nil
	}
	steps := upgradeSteps(r.lastMembers(), level)
	if len(steps) == 0 {
		return errkind.New(errkind.Unavailable, "%s needs feature level %d, which the cluster is about to reach: try again", what, level)
	}
	return errkind.New(errkind.Conflict, "%s needs feature level %d, and the cluster is at %d: %s",
		what, level, current, strings.Join(steps, "; "))
}

func upgradeSteps(members []Member, level int) (steps []string) {
	for _, member := range members {
		switch {
		case !member.Alive:
			steps = append(steps, fmt.Sprintf("start the server at %s, or remove it with `berth operator raft remove-peer`", member.Address))
		case member.FeatureLevel < level:
			steps = append(steps, fmt.Sprintf("upgrade server %q at %s", member.Name, member.Address))
		}
	}
	return steps
}

// CommonLevel returns the level that all servers support. One that does not answer may be of any version.
func CommonLevel(members []Member) int {
	level := feature.Latest
	for _, member := range members {
		if !member.Alive {
			return feature.First
		}
		level = min(level, member.FeatureLevel)
	}
	return level
}

func (r *Roster) raiseFeatureLevel(ctx context.Context, members []Member) error {
	level := CommonLevel(members)
	if r.config.Store.Snapshot().Has(level) {
		return nil
	}
	r.config.Log.Info("raising the cluster's feature level", "level", level)
	_, err := r.config.Write(ctx, &state.SetCluster{Cluster: state.Cluster{FeatureLevel: level}})
	return err
}
