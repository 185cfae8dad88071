package keyring

import (
	"errors"
	"fmt"

	"github.com/berth-scheduler/berth/internal/auth/identity"
)

// KeyFile has the keys that wrap the cluster's private keys. The first wraps, and all unwrap.
type KeyFile struct {
	path     string
	wrappers []*identity.Wrapper
}

// ReadKeyFile returns one without keys if path is empty.
func ReadKeyFile(path string) (*KeyFile, error) {
	if path == "" {
		return &KeyFile{}, nil
	}
	wrappers, err := identity.ReadWrappers(path)
	return &KeyFile{path, wrappers}, err
}

// conceal returns a secret as it is stored: wrapped by the file's key of that fingerprint, or for "" in the clear.
func (f *KeyFile) conceal(label string, secret []byte, wrapBy string) []byte {
	if wrapBy == "" {
		return secret
	}
	return f.wrapperOf(wrapBy).Wrap(label, secret)
}

// reveal undoes conceal.
func (f *KeyFile) reveal(label string, stored []byte, wrappedBy string) ([]byte, error) {
	switch wrapper := f.wrapperOf(wrappedBy); {
	case wrappedBy == "":
		return stored, nil
	case wrapper != nil:
		return wrapper.Unwrap(label, stored)
	case len(f.wrappers) == 0:
		return nil, errors.New("it is wrapped, and server.keyring_key_file is not set")
	}
	return nil, fmt.Errorf("it is wrapped with another key than those in server.keyring_key_file %s", f.path)
}

func (f *KeyFile) wrapperOf(fingerprint string) *identity.Wrapper {
	for _, wrapper := range f.wrappers {
		if wrapper.Fingerprint == fingerprint {
			return wrapper
		}
	}
	return nil
}

// Fingerprints names the keys without giving them away.
func (f *KeyFile) Fingerprints() (all []string) {
	for _, wrapper := range f.wrappers {
		all = append(all, wrapper.Fingerprint)
	}
	return all
}
