package server

import (
	"context"
	"errors"
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// keyRetryPause spaces out the attempts at upkeep that fails.
const keyRetryPause = 5 * time.Second

// keepKeys is the leader's duty to make, rotate and remove keys.
func (s *Server) keepKeys(ctx context.Context) {
	for ctx.Err() == nil {
		seen := s.store.Snapshot().IndexOf(state.KeysTopic)
		wait, err := s.renewKey(ctx)
		if err == nil {
			err = errors.Join(s.emptyRetiredKeys(ctx), s.removeSpentKeys(ctx))
		}
		if err != nil && ctx.Err() == nil {
			s.log.Warn("cannot look after the cluster's keys", "error", err)
			wait = keyRetryPause
		}
		idle, cancel := context.WithTimeout(ctx, min(wait, s.keyring.GCInterval))
		s.store.Wait(idle, state.KeysTopic, seen)
		cancel()
	}
}

// renewKey takes the step that is due, or returns the time until the next. A
// successor is published half way through a key's life, so that verifiers
// have it before its first token.
func (s *Server) renewKey(ctx context.Context) (wait time.Duration, err error) {
	k := s.keyring
	k.editing.Lock()
	defer k.editing.Unlock()
	snapshot, now := s.store.Snapshot(), time.Now()
	active, next := snapshot.ActiveRootKey(), snapshot.PrepublishedRootKey()
	if active == nil || k.outdated(active.WrappedBy) {
		_, err := s.addKey(ctx, time.Time{})
		return 0, err
	}
	if _, unreadable := k.unwrap(active); unreadable != nil {
		// A key made here would be lost to the servers that have the right file.
		return k.GCInterval, nil //nolint:nilerr // watchKeyFile reports it
	}
	if next == nil {
		half := k.RotationThreshold / 2
		if wait := time.Unix(0, max(active.CreateTime, active.PublishTime)).Add(half).Sub(now); wait > 0 {
			return wait, nil
		}
		_, err := s.addKey(ctx, now.Add(half))
		return 0, err
	}
	if wait := time.Unix(0, next.PublishTime).Sub(now); wait > 0 {
		return wait, nil
	}
	promoted := *next
	promoted.Active = true
	_, err = s.write(ctx, &state.PutRootKey{Time: now.UnixNano(), Key: &promoted, ExpectIndex: next.ModifyIndex})
	return 0, err
}

func (s *Server) removeSpentKeys(ctx context.Context) error {
	snapshot, now := s.store.Snapshot(), time.Now()
	for key := range snapshot.RootKeys() {
		if key.RetireTime == 0 || now.Sub(time.Unix(0, key.RetireTime)) < s.keyring.GCThreshold ||
			sealedWith(snapshot, key.ID) != nil || dependant(snapshot, key, now) != nil {
			continue
		}
		if _, err := s.write(ctx, &state.DeleteRootKey{ID: key.ID}); err != nil {
			return err
		}
	}
	return nil
}

// dependant returns an allocation that may hold a valid token of a retired key.
// Signing leaves no trace in the state, so any that lived while the key signed counts.
func dependant(snapshot *state.Snapshot, key *state.RootKey, now time.Time) *structs.Allocation {
	if key.RetireTime == 0 {
		return nil
	}
	retiredFor := now.Sub(time.Unix(0, key.RetireTime))
	for alloc := range snapshot.Allocs("") {
		if !lives(alloc) || alloc.CreateIndex > key.ModifyIndex {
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
