package identity

import (
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// NodeKey is a secret that the servers share with one node. With it the node signs the tokens that its
// tasks' templates read with, and that no task sees. It is never published, so only a server can verify them.
type NodeKey []byte

// DeriveNodeKey returns a node's key, which ends with the root key's private half or with the node's secret.
func DeriveNodeKey(rootPrivate []byte, nodeID string, secretHash []byte) (NodeKey, error) {
	return hkdf.Key(sha256.New, rootPrivate, secretHash, "berth node key "+nodeID, sha256.Size)
}

// Sign returns a token for one task's templates. A zero expiry means for as long as its allocation lives.
func (k NodeKey) Sign(allocID, task string, expiry time.Time) (string, error) {
	signer, err := newSigner(jose.HS256, jose.JSONWebKey{Key: []byte(k)})
	if err != nil {
		return "", err
	}
	return signer.Sign(&Claims{
		AllocationID: allocID, Task: task, Claims: jwt.Claims{Audience: jwt.Audience{APIAudience}, Expiry: jwt.NewNumericDate(expiry)},
	})
}

// Signed reports whether a token is of this key.
func (k NodeKey) Signed(token string) bool {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.HS256})
	return err == nil && parsed.Claims([]byte(k)) == nil
}

// verifyNodeToken uses the key of the node that has the task, so no node can speak for another's.
func verifyNodeToken(allocations Allocations, parsed *jwt.JSONWebToken, claims *Claims) error {
	if parsed.UnsafeClaimsWithoutVerification(claims) != nil {
		return errors.New("its claims are malformed")
	}
	key, err := allocations.TemplateKey(claims.AllocationID, claims.Task)
	if err != nil {
		return err
	}
	if key == nil || parsed.Claims([]byte(key)) != nil {
		return errWrongSignature
	}
	return nil
}
