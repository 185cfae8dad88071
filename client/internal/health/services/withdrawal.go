package services

import (
	"context"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// withdrawalLimit is the longest that a task's signal waits for callers to leave, from when its services are withdrawn.
const withdrawalLimit = 3 * time.Second

// withdrawal has the instances that an allocation has ceased to offer of late.
type withdrawal struct {
	instances []directory.InstanceKey
	at        time.Time // of the last
}

// follow takes the step from one report to the next.
func (w *withdrawal) follow(namespace string, before, after []structs.ServiceRegistration) {
	keysOf := func(list []structs.ServiceRegistration) (keys []directory.InstanceKey) {
		for i := range list {
			keys = append(keys, directory.InstanceKey{Service: directory.KeyOf(namespace, list[i].ServiceName), ID: list[i].ID})
		}
		return keys
	}
	offered := keysOf(after)
	isOffered := func(key directory.InstanceKey) bool { return slices.Contains(offered, key) }
	gone := slices.DeleteFunc(keysOf(before), isOffered)
	if time.Since(w.at) < withdrawalLimit {
		w.instances = slices.DeleteFunc(slices.Clone(w.instances), isOffered) // a caller may still read the old slice
	} else {
		w.instances = nil
	}
	if len(gone) > 0 {
		w.instances, w.at = append(w.instances, gone...), time.Now()
	}
}

// AwaitWithdrawal returns once callers have left the instances that an allocation's last status has withdrawn.
func (k *Keeper) AwaitWithdrawal(ctx context.Context, allocID string) {
	k.mu.Lock()
	t := k.trackers[allocID]
	k.mu.Unlock()
	if t == nil || k.config.AwaitCallers == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, withdrawalLimit)
	defer cancel()
	answer := make(chan withdrawal, 1)
	select {
	case t.inquiries <- answer:
	case <-k.ctx.Done():
		return
	case <-ctx.Done():
		return
	}
	select {
	case w := <-answer:
		if len(w.instances) > 0 && time.Since(w.at) < withdrawalLimit {
			ctx, cancel := context.WithDeadline(ctx, w.at.Add(withdrawalLimit))
			defer cancel()
			k.config.AwaitCallers(ctx, w.instances)
		}
	case <-ctx.Done():
	}
}
