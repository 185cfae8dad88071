package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// KeyringConfig is about the keys that sign workload identities and encrypt variables. Its zero value works.
type KeyringConfig struct {
	// OIDCIssuer is the URL under which others find the cluster's /.well-known routes.
	OIDCIssuer string
	// KeyFile holds the key that wraps private keys. Without it they are in the clear.
	KeyFile string
	// RotationThreshold is how long a key signs.
	RotationThreshold time.Duration
	// GCThreshold is the least time for which a retired key stays published.
	GCThreshold time.Duration
	// GCInterval is how often the leader looks at the keys' ages.
	GCInterval time.Duration
}

// keyring is this server's access to the private keys in the state.
type keyring struct {
	KeyringConfig
	wrappers []*identity.Wrapper // those of the key file; the first wraps
	// signing holds a place for each call that signs, so that a burst leaves
	// processors for scheduling.
	signing chan struct{}
	// editing keeps the leader's upkeep from undoing an operator's rotation.
	editing sync.Mutex

	mu       sync.Mutex
	openedID string
	opened   *identity.Signer
}

func newKeyring(config KeyringConfig) (k *keyring, err error) {
	config.RotationThreshold = cmp.Or(config.RotationThreshold, 30*24*time.Hour)
	config.GCThreshold = cmp.Or(config.GCThreshold, time.Hour)
	config.GCInterval = cmp.Or(config.GCInterval, 10*time.Minute)
	k = &keyring{KeyringConfig: config, signing: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))}
	if config.KeyFile != "" {
		k.wrappers, err = identity.ReadWrappers(config.KeyFile)
	}
	return k, err
}

func (k *keyring) generate(wrapBy string) (*state.RootKey, error) {
	public, private, err := identity.GenerateKey()
	if err != nil {
		return nil, err
	}
	key := &state.RootKey{ID: uuid.New(), Algorithm: identity.Algorithm, Public: public, CreateTime: time.Now().UnixNano()}
	key.Private, key.WrappedBy = k.conceal(key.ID, private, wrapBy), wrapBy
	return key, nil
}

func (k *keyring) signer(key *state.RootKey) (*identity.Signer, error) {
	if key == nil {
		return nil, errors.New("the cluster has no signing key yet")
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.openedID != key.ID {
		private, err := k.unwrap(key)
		if err != nil {
			return nil, err
		}
		signer, err := identity.NewSigner(key.ID, private)
		if err != nil {
			return nil, err
		}
		k.openedID, k.opened = key.ID, signer
	}
	return k.opened, nil
}

func (k *keyring) unwrap(key *state.RootKey) ([]byte, error) {
	private, err := k.reveal(key.ID, key.Private, key.WrappedBy)
	if err != nil {
		return nil, errkind.New(errkind.Conflict, "cannot use signing key %s: %w: give this server the file that the others have, "+
			"or, if that is lost, run `berth operator root keyring rotate -now -force`", key.ID, err)
	}
	return private, nil
}

// conceal returns a secret as it is stored: wrapped by the file's key of that fingerprint, or for "" in the clear.
func (k *keyring) conceal(label string, secret []byte, wrapBy string) []byte {
	if wrapBy == "" {
		return secret
	}
	return k.wrapperOf(wrapBy).Wrap(label, secret)
}

// reveal undoes conceal.
func (k *keyring) reveal(label string, stored []byte, wrappedBy string) ([]byte, error) {
	switch wrapper := k.wrapperOf(wrappedBy); {
	case wrappedBy == "":
		return stored, nil
	case wrapper != nil:
		return wrapper.Unwrap(label, stored)
	case len(k.wrappers) == 0:
		return nil, errors.New("it is wrapped, and server.keyring_key_file is not set")
	}
	return nil, fmt.Errorf("it is wrapped with another key than those in server.keyring_key_file %s", k.KeyFile)
}

func (k *keyring) wrapperOf(fingerprint string) *identity.Wrapper {
	for _, wrapper := range k.wrappers {
		if wrapper.Fingerprint == fingerprint {
			return wrapper
		}
	}
	return nil
}

func (k *keyring) fingerprints() (all []string) {
	for _, wrapper := range k.wrappers {
		all = append(all, wrapper.Fingerprint)
	}
	return all
}

// wrappingKey returns the fingerprint of what is to wrap a new key, or "". The file's first key
// takes over only once all servers have it, since any may lead next. It lists the addresses of the rest.
func (s *Server) wrappingKey(ctx context.Context) (fingerprint string, lacking []string) {
	k, active := s.keyring, s.store.Snapshot().ActiveRootKey()
	if len(k.wrappers) == 0 {
		return "", nil
	}
	first := k.wrappers[0].Fingerprint
	if active == nil || active.WrappedBy == first || active.WrappedBy != "" && k.wrapperOf(active.WrappedBy) == nil {
		return first, nil
	}
	others := slices.DeleteFunc(s.consensus.Members(), func(server consensus.Member) bool { return server.ID == s.consensus.ID() })
	for _, reply := range s.greet(ctx, addressesOf(others)) {
		if reply.greeting == nil || !slices.Contains(reply.greeting.WrappingKeys, first) {
			lacking = append(lacking, reply.address)
		}
	}
	if len(lacking) > 0 {
		return active.WrappedBy, lacking
	}
	return first, nil
}

// watchKeyFile warns of a wrong key file before this server has to lead with it.
func (s *Server) watchKeyFile() {
	for seen := uint64(0); s.ctx.Err() == nil; {
		s.store.Wait(s.ctx, state.KeysTopic, seen)
		// A server that replays its log passes keys that are long retired.
		if !pause(s.ctx, time.Second) {
			return
		}
		snapshot := s.store.Snapshot()
		seen = snapshot.IndexOf(state.KeysTopic)
		if key := snapshot.ActiveRootKey(); key != nil {
			if _, err := s.keyring.unwrap(key); err != nil {
				s.log.Error("while this server leads, no workload identity can be signed", "error", err)
			}
		}
	}
}

// Rotation asks for a new signing key.
type Rotation struct {
	// From is when the key starts to sign; until then it is only published. Zero means now.
	From time.Time
	// Force replaces a key that this server cannot unwrap.
	Force bool
	// Full has the leader encrypt every variable again, with the new key.
	Full bool
}

// RotateKey makes a new signing key, and drops one that was waiting for its time.
func (s *Server) RotateKey(ctx context.Context, rotation Rotation) (*state.RootKey, error) {
	if rotation.Full && !rotation.From.IsZero() {
		return nil, errkind.New(errkind.Invalid, "a key that is only published cannot encrypt yet: use -full with -now")
	}
	s.keyring.editing.Lock()
	defer s.keyring.editing.Unlock()
	if err := s.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	if active := s.store.Snapshot().ActiveRootKey(); active != nil && (!rotation.Force || !rotation.From.IsZero()) {
		if _, err := s.keyring.unwrap(active); err != nil {
			return nil, err
		}
	}
	key, err := s.addKey(ctx, rotation.From)
	if err == nil && rotation.Full {
		_, err = s.Write(ctx, &state.CondemnKeys{})
	}
	return key, err
}

func (s *Server) addKey(ctx context.Context, from time.Time) (*state.RootKey, error) {
	wrapBy, _ := s.wrappingKey(ctx)
	key, err := s.keyring.generate(wrapBy)
	if err != nil {
		return nil, err
	}
	key.Active = from.IsZero()
	if !key.Active {
		key.PublishTime = from.UnixNano()
	}
	result, err := s.Write(ctx, &state.PutRootKey{Time: time.Now().UnixNano(), Key: new(*key)})
	if err != nil {
		return nil, err
	}
	s.log.Info("made a root key", "key_id", key.ID, "active", key.Active, "wrapped", key.WrappedBy != "")
	key.CreateIndex, key.ModifyIndex = result.Index, result.Index
	return key, nil
}

// RemoveKey deletes a key that is not active, and returns the write's index.
// It spares one that encrypts a variable and, without force, one that may have
// signed a token that is still valid.
func (s *Server) RemoveKey(ctx context.Context, id string, force bool) (uint64, error) {
	if err := s.AwaitConsistent(ctx); err != nil {
		return 0, err
	}
	snapshot := s.store.Snapshot()
	key := snapshot.RootKey(id)
	if sealed := sealedWith(snapshot, id); sealed != "" && key != nil && !key.Active {
		return 0, errkind.New(errkind.Conflict, "key %s encrypts %s: run `berth operator root keyring rotate -now -full` first", id, sealed)
	}
	if key != nil && !force {
		if alloc := dependant(snapshot, key, time.Now()); alloc != nil {
			return 0, errkind.New(errkind.Conflict,
				"key %s may have signed a token that allocation %s still uses: replace the allocation, or use -force", id, alloc.ID)
		}
	}
	result, err := s.Write(ctx, &state.DeleteRootKey{ID: id})
	if err != nil {
		return 0, err
	}
	return result.Index, nil
}
