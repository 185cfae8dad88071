package keyring

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	sealingKeyBytes = 32
	// resealBatch keeps an entry of the largest variables to a few MiB.
	resealBatch = 64
)

// sealer encrypts variables and the secrets of volumes with one key, by AES-256-GCM.
type sealer struct {
	keyID string
	aead  cipher.AEAD
}

// boundTo is authenticated with the items, so that they open under no other name.
func boundTo(name state.VariableName) []byte { return []byte(name.Namespace + "\x00" + name.Path) }

func (s *sealer) seal(variable state.Variable, items map[string]string) *state.Variable {
	variable.KeyID = s.keyID
	variable.Sealed = s.aead.Seal(nil, nil, msgp.AppendMapStrStr(nil, items), boundTo(variable.Name))
	return &variable
}

func (s *sealer) open(variable *state.Variable) (map[string]string, error) {
	plain, err := s.aead.Open(nil, nil, variable.Sealed, boundTo(variable.Name))
	var items map[string]string
	if err == nil {
		items, _, err = decodeItems(plain)
	}
	if err != nil {
		return nil, fmt.Errorf("variable %q is damaged: write it again: %w", variable.Name.Path, err)
	}
	return items, nil
}

func decodeItems(encoded []byte) (items map[string]string, rest []byte, err error) {
	items = map[string]string{}
	count, encoded, err := msgp.ReadMapHeaderBytes(encoded)
	for ; count > 0 && err == nil; count-- {
		var key string
		key, encoded, err = msgp.ReadStringBytes(encoded)
		if err == nil {
			items[key], encoded, err = msgp.ReadStringBytes(encoded)
		}
	}
	return items, encoded, err
}

// sealingLabel keeps a wrapped sealing key from passing for the signing key of its ID.
func sealingLabel(keyID string) string { return keyID + " variables" }

func (k *Keyring) sealer(key *state.SealingKey) (*sealer, error) {
	if key == nil {
		return nil, errkind.New(errkind.Unavailable, "%w", state.ErrKeyRotated)
	}
	secret, err := k.config.File.reveal(sealingLabel(key.ID), key.Secret, key.WrappedBy)
	if err != nil {
		return nil, fmt.Errorf("this server cannot open the secrets of key %s: %w: give it the file that the key was made with", key.ID, err)
	}
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &sealer{key.ID, aead}, err
}

// activeSealer returns the active key's sealer. The first to ask makes its secret.
func (k *Keyring) activeSealer(ctx context.Context) (*sealer, error) {
	if _, err := k.config.Leader.AwaitLeading(ctx); err != nil {
		return nil, err
	}
	for snapshot := k.awaitFirstKey(ctx); ; snapshot = k.config.Store.Snapshot() {
		root := snapshot.ActiveRootKey()
		if root == nil {
			return nil, errkind.New(errkind.Unavailable, "the cluster has no key yet: try again")
		}
		if key := snapshot.SealingKey(root.ID); key != nil {
			return k.sealer(key)
		}
		// A key that is wrapped with the wrong file would be lost to the other servers.
		if _, err := k.unwrap(root); err != nil {
			//nolint:errorlint // its kind would pass for a conflict of versions
			return nil, fmt.Errorf("this server cannot encrypt secrets: %s", err)
		}
		secret := make([]byte, sealingKeyBytes)
		rand.Read(secret)
		stored := k.config.File.conceal(sealingLabel(root.ID), secret, root.WrappedBy)
		key := &state.SealingKey{ID: root.ID, Secret: stored, WrappedBy: root.WrappedBy}
		if _, err := k.config.Write(ctx, &state.AddSealingKey{Key: key}); err != nil {
			return nil, err
		}
	}
}

// SealVariable returns a variable with its items, encrypted by the active key.
func (k *Keyring) SealVariable(ctx context.Context, variable state.Variable, items map[string]string) (*state.Variable, error) {
	active, err := k.activeSealer(ctx)
	if err != nil {
		return nil, err
	}
	return active.seal(variable, items), nil
}

// OpenVariable decrypts the items of one of a snapshot's variables.
func (k *Keyring) OpenVariable(snapshot *state.Snapshot, variable *state.Variable) (map[string]string, error) {
	sealer, err := k.sealer(snapshot.SealingKey(variable.KeyID))
	if err != nil {
		return nil, err
	}
	return sealer.open(variable)
}

// emptyRetiredKeys moves secrets off the keys that are condemned, or wrapped
// otherwise than the active one, and drops the keys that seal nothing.
func (k *Keyring) emptyRetiredKeys(ctx context.Context) error {
	snapshot := k.config.Store.Snapshot()
	active := snapshot.ActiveRootKey()
	for key := range snapshot.RetiredSealingKeys() {
		if sealedWith(snapshot, key.ID) != "" {
			outdated := active != nil && active.WrappedBy != key.WrappedBy && k.config.File.wrapperOf(active.WrappedBy) != nil
			opener, err := k.sealer(key)
			if err != nil || !key.Condemned && !outdated {
				continue // whoever reads one of its secrets learns of the error
			}
			err = errors.Join(k.resealVariables(ctx, snapshot.VariablesSealedBy(key), opener), k.resealVolumes(ctx, snapshot.VolumesSealedBy(key)))
			if err != nil {
				return err
			}
		}
		if _, err := k.config.Write(ctx, &state.DropSealingKey{ID: key.ID}); err != nil {
			return err
		}
	}
	return nil
}

func (k *Keyring) resealVariables(ctx context.Context, variables iter.Seq[*state.Variable], opener *sealer) error {
	return reseal(ctx, k, variables, func(active *sealer, variable *state.Variable) (*state.Variable, error) {
		items, err := opener.open(variable)
		return active.seal(*variable, items), err
	}, func(batch []*state.Variable) state.Command { return &state.ResealVariables{Variables: batch} })
}

func (k *Keyring) resealVolumes(ctx context.Context, volumes iter.Seq[*structs.CSIVolume]) error {
	return reseal(ctx, k, volumes, func(active *sealer, volume *structs.CSIVolume) (*structs.CSIVolume, error) {
		opened, err := k.OpenVolume(volume)
		if err != nil {
			return nil, err
		}
		return active.sealVolume(*opened), nil
	}, func(batch []*structs.CSIVolume) state.Command { return &state.ResealVolumes{Volumes: batch} })
}

// reseal stores rows again under the active key. One that is damaged does not hold up the others.
func reseal[T any](ctx context.Context, k *Keyring, rows iter.Seq[T],
	again func(*sealer, T) (T, error), command func([]T) state.Command,
) error {
	var damage error
	for old := range slices.Chunk(slices.Collect(rows), resealBatch) {
		active, err := k.activeSealer(ctx)
		if err != nil {
			return err
		}
		var batch []T
		for _, row := range old {
			if resealed, err := again(active, row); err != nil {
				damage = err
			} else {
				batch = append(batch, resealed)
			}
		}
		if len(batch) > 0 {
			if _, err := k.config.Write(ctx, command(batch)); err != nil {
				return err
			}
		}
	}
	return damage
}

// sealedWith names one of the things that a key encrypts, or returns "".
func sealedWith(snapshot *state.Snapshot, keyID string) string {
	if key := snapshot.SealingKey(keyID); key != nil {
		for variable := range snapshot.VariablesSealedBy(key) {
			return fmt.Sprintf("variable %q in namespace %q", variable.Name.Path, variable.Name.Namespace)
		}
		for volume := range snapshot.VolumesSealedBy(key) {
			return fmt.Sprintf("the secrets of volume %q in namespace %q", volume.ID, volume.Namespace)
		}
	}
	return ""
}
