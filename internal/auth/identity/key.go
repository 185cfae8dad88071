package identity

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"fmt"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Algorithm signs every token.
const Algorithm = string(jose.RS256)

const keyBits = 2048

// GenerateKey returns a new pair, as PKIX and PKCS #8.
func GenerateKey() (public, private []byte, err error) {
	key, err := rsa.GenerateKey(rand.Reader, keyBits)
	if err != nil {
		return nil, nil, err
	}
	public, err = x509.MarshalPKIXPublicKey(&key.PublicKey)
	if err != nil {
		return nil, nil, err
	}
	private, err = x509.MarshalPKCS8PrivateKey(key)
	return public, private, err
}

// Signer makes tokens with one key. It is safe for concurrent use.
type Signer struct{ signer jose.Signer }

// NewSigner takes a private key from GenerateKey.
func NewSigner(keyID string, private []byte) (*Signer, error) {
	key, err := x509.ParsePKCS8PrivateKey(private)
	if err != nil {
		return nil, fmt.Errorf("read private key %s: %w", keyID, err)
	}
	signer, err := jose.NewSigner(
		jose.SigningKey{Algorithm: jose.RS256, Key: jose.JSONWebKey{KeyID: keyID, Key: key}},
		new(jose.SignerOptions).WithType("JWT"))
	return &Signer{signer}, err
}

// Sign returns a token in its compact form.
func (s *Signer) Sign(claims *Claims) (string, error) {
	return jwt.Signed(s.signer).Claims(claims).Serialize()
}

// Publish returns a public key from GenerateKey as a member of a key set.
func Publish(keyID string, public []byte) (jose.JSONWebKey, error) {
	key, err := x509.ParsePKIXPublicKey(public)
	if err != nil {
		return jose.JSONWebKey{}, fmt.Errorf("read public key %s: %w", keyID, err)
	}
	return jose.JSONWebKey{Key: key, KeyID: keyID, Algorithm: Algorithm, Use: "sig"}, nil
}
