package keyring

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// pollPeriod is how often Keep looks for other servers' key files and for a higher feature level, while it waits for either.
const pollPeriod = 500 * time.Millisecond

// algorithmNotice is how long a key of another algorithm is published before it signs. Verifiers keep the key set for minutes.
const algorithmNotice = time.Hour

// WatchKeyFile warns of a wrong key file before this server has to lead with it. It runs until ctx ends.
func (k *Keyring) WatchKeyFile(ctx context.Context) {
	// A server that replays its log passes keys that are long retired.
	loop := controller.Loop{Store: k.config.Store, Topic: state.KeysTopic, Settle: time.Second}
	retry.Sleep(ctx, loop.Settle)
	loop.Run(ctx, func(context.Context) (time.Time, error) {
		if key := k.config.Store.Snapshot().ActiveRootKey(); key != nil {
			if _, err := k.unwrap(key); err != nil {
				k.config.Log.Error("while this server leads, no workload identity can be signed", "error", err)
			}
		}
		return time.Time{}, nil
	})
}

// Keep is the leader's task to make, rotate and remove keys.
func (k *Keyring) Keep(ctx context.Context) {
	var warnedOf []string
	loop := controller.Loop{
		Log: k.config.Log, Goal: "look after the cluster's keys", Store: k.config.Store, Topic: state.KeysTopic,
		Period: k.config.GCInterval, Backoff: retry.Backoff{Limit: min(5*time.Second, k.config.GCInterval)},
	}
	loop.Run(ctx, func(ctx context.Context) (time.Time, error) {
		upgraded := k.config.Store.Snapshot().Has(max(feature.SealedVolumes, feature.EdDSA))
		wrapBy, lacking := k.wrappingKey(ctx)
		if len(lacking) > 0 && !slices.Equal(lacking, warnedOf) && ctx.Err() == nil {
			k.config.Log.Warn("the first key in server.keyring_key_file is not used until every server runs with it",
				"waiting_for", strings.Join(lacking, ", "))
		}
		warnedOf = lacking
		wait, err := k.renewKey(ctx, wrapBy)
		if len(lacking) > 0 || !upgraded { // no change to the keys tells of the end of either
			wait = min(wait, pollPeriod)
		}
		if err == nil {
			err = errors.Join(k.sealPlainVolumes(ctx), k.emptyRetiredKeys(ctx), k.removeUnusedKeys(ctx))
		}
		return time.Now().Add(wait), err
	})
}

// renewKey takes the step that is due, or returns the time until the next. A
// successor is published half way through a key's life, so that verifiers
// have it before its first token.
func (k *Keyring) renewKey(ctx context.Context, wrapBy string) (wait time.Duration, err error) {
	k.editing.Lock()
	defer k.editing.Unlock()
	snapshot, now := k.config.Store.Snapshot(), time.Now()
	active, next := snapshot.ActiveRootKey(), snapshot.PrepublishedRootKey()
	if active == nil {
		_, err := k.addKey(ctx, time.Time{})
		return 0, err
	}
	if _, unreadable := k.unwrap(active); unreadable != nil {
		// A key made here would be lost to the servers that have the right file.
		return k.config.GCInterval, nil //nolint:nilerr // WatchKeyFile reports it
	}
	if active.WrappedBy != wrapBy && wrapBy != "" {
		_, err := k.addKey(ctx, time.Time{})
		return 0, err
	}
	half := k.config.RotationThreshold / 2
	if wanted := k.Algorithm(); cmp.Or(next, active).Algorithm != wanted {
		notice := half
		if active.Algorithm != wanted {
			notice = min(half, algorithmNotice)
		}
		_, err := k.addKey(ctx, now.Add(notice))
		return 0, err
	}
	if next == nil {
		if wait := time.Unix(0, max(active.CreateTime, active.PublishTime)).Add(half).Sub(now); wait > 0 {
			return wait, nil
		}
		_, err := k.addKey(ctx, now.Add(half))
		return 0, err
	}
	if wait := time.Unix(0, next.PublishTime).Sub(now); wait > 0 {
		return wait, nil
	}
	promoted := *next
	promoted.Active = true
	_, err = k.config.Write(ctx, &state.PutRootKey{Time: now.UnixNano(), Key: &promoted, ExpectIndex: next.ModifyIndex})
	return 0, err
}

func (k *Keyring) removeUnusedKeys(ctx context.Context) error {
	snapshot, now := k.config.Store.Snapshot(), time.Now()
	kept := max(k.config.GCThreshold, k.config.MinKeep)
	for key := range snapshot.RootKeys() {
		if key.RetireTime == 0 || now.Sub(time.Unix(0, key.RetireTime)) < kept ||
			sealedWith(snapshot, key.ID) != "" || tokenHolder(snapshot, key, now) != nil {
			continue
		}
		if _, err := k.config.Write(ctx, &state.DeleteRootKey{ID: key.ID}); err != nil {
			return err
		}
	}
	return nil
}

// tokenHolder returns an allocation that may hold a valid token of a retired key.
// Signing leaves no trace in the state, so any that lived while the key signed counts.
func tokenHolder(snapshot *state.Snapshot, key *state.RootKey, now time.Time) *structs.Allocation {
	if key.RetireTime == 0 {
		return nil
	}
	retiredFor := now.Sub(time.Unix(0, key.RetireTime))
	for alloc := range snapshot.Allocs("") {
		if !Lives(alloc) || alloc.CreateIndex > key.ModifyIndex {
			continue
		}
		for _, task := range alloc.Group().Tasks {
			for _, block := range signable(task) {
				if block.TTL == 0 || retiredFor < block.TTL+time.Minute {
					return alloc
				}
			}
		}
	}
	return nil
}
