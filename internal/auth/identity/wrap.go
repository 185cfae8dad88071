package identity

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/textfile"
)

const wrappingKeyBytes = 32

// Wrapper encrypts private keys with a key that stays out of Raft.
type Wrapper struct {
	// Fingerprint tells wrapping keys apart, and reveals nothing of them.
	Fingerprint string
	aead        cipher.AEAD
}

// KeyFileCommand returns, in backquotes, a shell command that makes a key file and never replaces one.
func KeyFileCommand(path string) string {
	return fmt.Sprintf("`(umask 077; set -C; head -c %d /dev/urandom | base64 > %s)`", wrappingKeyBytes, path)
}

// ReadWrappers reads a file of one or more keys, each a line of 32 bytes in base64.
func ReadWrappers(path string) ([]*Wrapper, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("read server.keyring_key_file: %w: copy the file from another server or, if none has one yet, run %s",
			err, KeyFileCommand(path))
	}
	var wrappers []*Wrapper
	for line := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n") {
		key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(line))
		if err != nil || len(key) != wrappingKeyBytes {
			return nil, fmt.Errorf(
				"server.keyring_key_file %s must hold %d bytes in base64 on each line: make them with `openssl rand -base64 %[2]d`",
				path, wrappingKeyBytes)
		}
		wrapper, err := newWrapper(key)
		if err != nil {
			return nil, err
		}
		wrappers = append(wrappers, wrapper)
	}
	return wrappers, nil
}

func newWrapper(key []byte) (*Wrapper, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte("berth keyring fingerprint"))
	return &Wrapper{Fingerprint: hex.EncodeToString(mac.Sum(nil)[:8]), aead: aead}, err
}

// Wrap encrypts a private key, and binds it to its ID.
func (w *Wrapper) Wrap(keyID string, private []byte) []byte {
	return w.aead.Seal(nil, nil, private, []byte(keyID))
}

// Unwrap undoes Wrap.
func (w *Wrapper) Unwrap(keyID string, wrapped []byte) ([]byte, error) {
	private, err := w.aead.Open(nil, nil, wrapped, []byte(keyID))
	if err != nil {
		return nil, fmt.Errorf("unwrap key %s: %w", keyID, err)
	}
	return private, nil
}
