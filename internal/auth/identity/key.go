package identity

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"fmt"

	"github.com/go-jose/go-jose/v4"
)

// The algorithms of the tokens that leave an agent. Every verifier knows RS256. EdDSA is far cheaper to sign with.
const (
	RS256 = string(jose.RS256)
	EdDSA = string(jose.EdDSA)
)

const rsaBits = 2048

// GenerateKey returns a new pair, as PKIX and PKCS #8.
func GenerateKey(algorithm string) (public, private []byte, err error) {
	var key crypto.Signer
	switch algorithm {
	case RS256:
		key, err = rsa.GenerateKey(rand.Reader, rsaBits)
	case EdDSA:
		_, key, err = ed25519.GenerateKey(rand.Reader)
	default:
		err = fmt.Errorf("there is no signing algorithm %q", algorithm)
	}
	if err != nil {
		return nil, nil, err
	}
	public, err = x509.MarshalPKIXPublicKey(key.Public())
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
	algorithm := jose.RS256
	if _, ok := key.(ed25519.PrivateKey); ok {
		algorithm = jose.EdDSA
	}
	return newSigner(algorithm, jose.JSONWebKey{KeyID: keyID, Key: key})
}

func newSigner(algorithm jose.SignatureAlgorithm, key jose.JSONWebKey) (*Signer, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, new(jose.SignerOptions).WithType("JWT"))
	return &Signer{signer}, err
}

// Sign returns a token in its compact form.
func (s *Signer) Sign(claims *Claims) (string, error) { return sign(s, claims) }

// sign does without jwt.Builder, which encodes the claims twice and so takes longer than EdDSA does.
func sign[C Claims | Introduction](s *Signer, claims *C) (string, error) {
	payload, err := json.Marshal(claims)
	if err != nil {
		return "", err
	}
	signed, err := s.signer.Sign(payload)
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}

// Publish returns a public key from GenerateKey as a member of a key set.
func Publish(keyID, algorithm string, public []byte) (jose.JSONWebKey, error) {
	key, err := x509.ParsePKIXPublicKey(public)
	if err != nil {
		return jose.JSONWebKey{}, fmt.Errorf("read public key %s: %w", keyID, err)
	}
	return jose.JSONWebKey{Key: key, KeyID: keyID, Algorithm: algorithm, Use: "sig"}, nil
}
