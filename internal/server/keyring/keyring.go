// Package keyring has the keys that sign workload identities and encrypt secrets, and keeps them rotated.
package keyring

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// Settings are the operator's choices about keys. The zero value works.
type Settings struct {
	// OIDCIssuer is the URL under which others find the cluster's /.well-known routes.
	OIDCIssuer string
	// Algorithm is that of new keys: identity.RS256, which is the default, or identity.EdDSA.
	Algorithm string
	// KeyFile holds the key that wraps private keys. Without it they are in the clear.
	KeyFile string
	// RotationThreshold is how long a key signs.
	RotationThreshold time.Duration
	// GCThreshold is the least time for which a retired key stays published.
	GCThreshold time.Duration
	// GCInterval is how often the leader looks at the keys' ages.
	GCInterval time.Duration
}

// Config is what a Keyring needs.
type Config struct {
	Settings
	File   *KeyFile
	Region string
	// MinKeep is how long a retired key stays for tokens that are no allocation's.
	MinKeep time.Duration

	Leader *leadership.Tracker
	Store  *state.Store
	Write  func(context.Context, state.Command) (*state.Result, error)
	// LackingKey returns the addresses of the other servers that may not have a key in their file.
	LackingKey func(ctx context.Context, fingerprint string) []string
	Log        hclog.Logger
}

// Keyring is this server's access to the private keys in the state.
type Keyring struct {
	config Config
	// signing holds a place for each call that signs, so that a burst leaves
	// processors for scheduling.
	signing chan struct{}
	// editing keeps the leader's upkeep from undoing an operator's rotation.
	editing sync.Mutex

	opened atomic.Pointer[openKey] // the last to be used
}

// openKey is a root key that is ready to sign.
type openKey struct {
	id      string
	private []byte
	signer  *identity.Signer
}

// New returns a Keyring. Only Keep makes its first key.
func New(config Config) *Keyring {
	config.RotationThreshold = cmp.Or(config.RotationThreshold, 30*24*time.Hour)
	config.GCThreshold = cmp.Or(config.GCThreshold, time.Hour)
	config.GCInterval = cmp.Or(config.GCInterval, 10*time.Minute)
	return &Keyring{config: config, signing: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))}
}

// Algorithm returns that of the next key that this server would make.
func (k *Keyring) Algorithm() string {
	if !k.config.Store.Snapshot().Has(feature.EdDSA) {
		return identity.RS256
	}
	return cmp.Or(k.config.Algorithm, identity.RS256)
}

func (k *Keyring) generate(wrapBy string) (*state.RootKey, error) {
	algorithm := k.Algorithm()
	public, private, err := identity.GenerateKey(algorithm)
	if err != nil {
		return nil, err
	}
	key := &state.RootKey{ID: uuid.New(), Algorithm: algorithm, Public: public, CreateTime: time.Now().UnixNano()}
	key.Private = k.config.File.conceal(key.ID, private, wrapBy)
	key.WrappedBy = wrapBy
	return key, nil
}

// Signer returns the active key's signer.
func (k *Keyring) Signer(ctx context.Context) (*identity.Signer, error) {
	root, err := k.open(k.awaitFirstKey(ctx).ActiveRootKey())
	if err != nil {
		return nil, err
	}
	return root.signer, nil
}

func (k *Keyring) open(key *state.RootKey) (*openKey, error) {
	if key == nil {
		return nil, errors.New("the cluster has no signing key yet")
	}
	if opened := k.opened.Load(); opened != nil && opened.id == key.ID {
		return opened, nil
	}
	private, err := k.unwrap(key)
	if err != nil {
		return nil, err
	}
	signer, err := identity.NewSigner(key.ID, private)
	if err != nil {
		return nil, err
	}
	opened := &openKey{id: key.ID, private: private, signer: signer}
	k.opened.Store(opened)
	return opened, nil
}

func (k *Keyring) unwrap(key *state.RootKey) ([]byte, error) {
	private, err := k.config.File.reveal(key.ID, key.Private, key.WrappedBy)
	if err != nil {
		return nil, errkind.New(errkind.Conflict, "cannot use signing key %s: %w: give this server the file that the others have, "+
			"or, if that is lost, run `berth operator root keyring rotate -now -force`", key.ID, err)
	}
	return private, nil
}

// wrappingKey returns the fingerprint of what is to wrap a new key, or "". The file's first key
// takes over only once all servers have it, since any may lead next. It lists the addresses of the rest.
func (k *Keyring) wrappingKey(ctx context.Context) (fingerprint string, lacking []string) {
	file, active := k.config.File, k.config.Store.Snapshot().ActiveRootKey()
	if len(file.wrappers) == 0 {
		return "", nil
	}
	first := file.wrappers[0].Fingerprint
	if active == nil || active.WrappedBy == first || active.WrappedBy != "" && file.wrapperOf(active.WrappedBy) == nil {
		return first, nil
	}
	if lacking := k.config.LackingKey(ctx, first); len(lacking) > 0 {
		return active.WrappedBy, lacking
	}
	return first, nil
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

// Rotate makes a new signing key, and drops one that was waiting for its time.
func (k *Keyring) Rotate(ctx context.Context, rotation Rotation) (*state.RootKey, error) {
	if rotation.Full && !rotation.From.IsZero() {
		return nil, errkind.New(errkind.Invalid, "a key that is only published cannot encrypt yet: use -full with -now")
	}
	k.editing.Lock()
	defer k.editing.Unlock()
	if err := k.config.Leader.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	if active := k.config.Store.Snapshot().ActiveRootKey(); active != nil && (!rotation.Force || !rotation.From.IsZero()) {
		if _, err := k.unwrap(active); err != nil {
			return nil, err
		}
	}
	key, err := k.addKey(ctx, rotation.From)
	if err == nil && rotation.Full {
		_, err = k.config.Write(ctx, &state.CondemnKeys{})
	}
	return key, err
}

func (k *Keyring) addKey(ctx context.Context, from time.Time) (*state.RootKey, error) {
	wrapBy, _ := k.wrappingKey(ctx)
	key, err := k.generate(wrapBy)
	if err != nil {
		return nil, err
	}
	key.Active = from.IsZero()
	if !key.Active {
		key.PublishTime = from.UnixNano()
	}
	result, err := k.config.Write(ctx, &state.PutRootKey{Time: time.Now().UnixNano(), Key: new(*key)})
	if err != nil {
		return nil, err
	}
	k.config.Log.Info("made a root key", "key_id", key.ID, "active", key.Active, "wrapped", key.WrappedBy != "")
	key.CreateIndex, key.ModifyIndex = result.Index, result.Index
	return key, nil
}

// Remove deletes a key that is not active, and returns the write's index.
// It spares one that encrypts a variable and, without force, one that may have
// signed a token that is still valid.
func (k *Keyring) Remove(ctx context.Context, id string, force bool) (uint64, error) {
	if err := k.config.Leader.AwaitConsistent(ctx); err != nil {
		return 0, err
	}
	snapshot := k.config.Store.Snapshot()
	key := snapshot.RootKey(id)
	if sealed := sealedWith(snapshot, id); sealed != "" && key != nil && !key.Active {
		return 0, errkind.New(errkind.Conflict, "key %s encrypts %s: run `berth operator root keyring rotate -now -full` first", id, sealed)
	}
	if key != nil && !force {
		if alloc := tokenHolder(snapshot, key, time.Now()); alloc != nil {
			return 0, errkind.New(errkind.Conflict,
				"key %s may have signed a token that allocation %s still uses: replace the allocation, or use -force", id, alloc.ID)
		}
	}
	result, err := k.config.Write(ctx, &state.DeleteRootKey{ID: id})
	if err != nil {
		return 0, err
	}
	return result.Index, nil
}
