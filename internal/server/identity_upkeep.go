package server

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// keyRetryPause spaces out the attempts at upkeep that fails.
const keyRetryPause = 5 * time.Second

// keepKeys is the leader's duty to make, rotate and remove keys.
func (s *Server) keepKeys(ctx context.Context) {
	var named []string
	for ctx.Err() == nil {
		before := s.store.Snapshot()
		seen := before.IndexOf(state.KeysTopic)
		wrapBy, lacking := s.wrappingKey(ctx)
		if len(lacking) > 0 && !slices.Equal(lacking, named) && ctx.Err() == nil {
			s.log.Warn("the first key in server.keyring_key_file is not used until every server runs with it", "waiting_for", strings.Join(lacking, ", "))
		}
		named = lacking
		wait, err := s.renewKey(ctx, wrapBy)
		if err == nil {
			err = errors.Join(s.sealPlainVolumes(ctx), s.emptyRetiredKeys(ctx), s.removeSpentKeys(ctx))
		}
		if len(lacking) > 0 || !before.Has(feature.SealedVolumes) { // no change to the keys tells of the end of either
			wait = min(wait, rosterPeriod)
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
func (s *Server) renewKey(ctx context.Context, wrapBy string) (wait time.Duration, err error) {
	k := s.keyring
	k.editing.Lock()
	defer k.editing.Unlock()
	snapshot, now := s.store.Snapshot(), time.Now()
	active, next := snapshot.ActiveRootKey(), snapshot.PrepublishedRootKey()
	if active == nil {
		_, err := s.addKey(ctx, time.Time{})
		return 0, err
	}
	if _, unreadable := k.unwrap(active); unreadable != nil {
		// A key made here would be lost to the servers that have the right file.
		return k.GCInterval, nil //nolint:nilerr // watchKeyFile reports it
	}
	if active.WrappedBy != wrapBy && wrapBy != "" {
		_, err := s.addKey(ctx, time.Time{})
		return 0, err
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
	_, err = s.Write(ctx, &state.PutRootKey{Time: now.UnixNano(), Key: &promoted, ExpectIndex: next.ModifyIndex})
	return 0, err
}

func (s *Server) removeSpentKeys(ctx context.Context) error {
	snapshot, now := s.store.Snapshot(), time.Now()
	kept := s.keyring.GCThreshold
	if s.config.Introduction.Enforced() {
		kept = max(kept, s.config.Introduction.LongestTTL())
	}
	for key := range snapshot.RootKeys() {
		if key.RetireTime == 0 || now.Sub(time.Unix(0, key.RetireTime)) < kept ||
			sealedWith(snapshot, key.ID) != "" || dependant(snapshot, key, now) != nil {
			continue
		}
		if _, err := s.Write(ctx, &state.DeleteRootKey{ID: key.ID}); err != nil {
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
