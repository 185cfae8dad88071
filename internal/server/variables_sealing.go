package server

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/refusal"
	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	sealingKeyBytes = 32
	// resealBatch keeps an entry of the largest variables to a few MiB.
	resealBatch = 64
)

// sealer encrypts variables with one key, by AES-256-GCM.
type sealer struct {
	keyID string
	aead  cipher.AEAD
}

// boundTo is authenticated with the items, so that they open under no other name.
func boundTo(name state.VariableName) []byte { return []byte(name.Namespace + "\x00" + name.Path) }

func (s *sealer) seal(variable state.Variable, items map[string]string) *state.Variable {
	variable.KeyID, variable.Sealed = s.keyID, s.aead.Seal(nil, nil, msgp.AppendMapStrStr(nil, items), boundTo(variable.Name))
	return &variable
}

func (s *sealer) open(variable *state.Variable) (map[string]string, error) {
	plain, err := s.aead.Open(nil, nil, variable.Sealed, boundTo(variable.Name))
	var items map[string]string
	if err == nil {
		items, err = decodeItems(plain)
	}
	if err != nil {
		return nil, fmt.Errorf("variable %q is damaged: write it again: %w", variable.Name.Path, err)
	}
	return items, nil
}

func decodeItems(encoded []byte) (map[string]string, error) {
	items := map[string]string{}
	count, encoded, err := msgp.ReadMapHeaderBytes(encoded)
	for ; count > 0 && err == nil; count-- {
		var key string
		if key, encoded, err = msgp.ReadStringBytes(encoded); err == nil {
			items[key], encoded, err = msgp.ReadStringBytes(encoded)
		}
	}
	return items, err
}

// sealingLabel keeps a wrapped sealing key from passing for the signing key of its ID.
func sealingLabel(keyID string) string { return keyID + " variables" }

func (k *keyring) sealer(key *state.SealingKey) (*sealer, error) {
	if key == nil {
		return nil, refusal.New(refusal.Unavailable, "%w", state.ErrKeyRotated)
	}
	secret, err := k.reveal(sealingLabel(key.ID), key.Secret, key.WrappedBy)
	if err != nil {
		return nil, fmt.Errorf("this server cannot open the variables of key %s: %w: give it the file that the key was made with", key.ID, err)
	}
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &sealer{key.ID, aead}, err
}

// activeSealer returns the active key's sealer. The first to ask makes its secret.
func (s *Server) activeSealer(ctx context.Context) (*sealer, error) {
	if _, err := s.awaitLeading(ctx); err != nil {
		return nil, err
	}
	for snapshot := s.awaitFirstKey(ctx); ; snapshot = s.store.Snapshot() {
		root := snapshot.ActiveRootKey()
		if root == nil {
			return nil, refusal.New(refusal.Unavailable, "the cluster has no key yet: try again")
		}
		if key := snapshot.SealingKey(root.ID); key != nil {
			return s.keyring.sealer(key)
		}
		// A key that is wrapped with the wrong file would be lost to the other servers.
		if _, err := s.keyring.unwrap(root); err != nil {
			return nil, fmt.Errorf("this server cannot encrypt variables: %s", err) //nolint:errorlint // its kind would pass for a conflict of versions
		}
		secret := make([]byte, sealingKeyBytes)
		rand.Read(secret)
		key := &state.SealingKey{ID: root.ID}
		key.Secret, key.WrappedBy = s.keyring.conceal(sealingLabel(key.ID), secret)
		if _, err := s.write(ctx, &state.AddSealingKey{Key: key}); err != nil {
			return nil, err
		}
	}
}

// emptyRetiredKeys moves variables off the keys that are condemned, or less well
// wrapped than they could be, and drops the keys that seal nothing.
func (s *Server) emptyRetiredKeys(ctx context.Context) error {
	snapshot := s.store.Snapshot()
	for key := range snapshot.RetiredSealingKeys() {
		if sealedWith(snapshot, key.ID) != nil {
			opener, err := s.keyring.sealer(key)
			if err != nil || !key.Condemned && !s.keyring.outdated(key.WrappedBy) {
				continue // whoever reads one of its variables learns of the error
			}
			if err := s.reseal(ctx, snapshot, key, opener); err != nil {
				return err
			}
		}
		if _, err := s.write(ctx, &state.DropSealingKey{ID: key.ID}); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) reseal(ctx context.Context, snapshot *state.Snapshot, key *state.SealingKey, opener *sealer) error {
	active, err := s.activeSealer(ctx)
	if err != nil {
		return err
	}
	var batch []*state.Variable
	var damage error
	for variable := range snapshot.VariablesSealedBy(key) {
		items, err := opener.open(variable)
		if err != nil {
			damage = err
			continue
		}
		if batch = append(batch, active.seal(*variable, items)); len(batch) == resealBatch {
			if _, err := s.write(ctx, &state.ResealVariables{Variables: batch}); err != nil {
				return err
			}
			batch = nil
		}
	}
	if len(batch) > 0 {
		_, err = s.write(ctx, &state.ResealVariables{Variables: batch})
	}
	return errors.Join(err, damage)
}

// sealedWith returns one of the variables that a key encrypts, or nil.
func sealedWith(snapshot *state.Snapshot, keyID string) *state.Variable {
	if key := snapshot.SealingKey(keyID); key != nil {
		for variable := range snapshot.VariablesSealedBy(key) {
			return variable
		}
	}
	return nil
}
