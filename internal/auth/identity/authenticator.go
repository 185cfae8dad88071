package identity

import (
	"cmp"
	"crypto/x509"
	"errors"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

// clockSkew is how far the clock of the server that signed may be ahead.
const clockSkew = time.Minute

var errWrongSignature = errors.New("its signature is wrong")

// Keys finds the public keys that tokens name.
type Keys interface {
	// PublicKey returns what GenerateKey did, or nil.
	PublicKey(id string) []byte
}

// Allocations says whether what a token names still exists.
type Allocations interface {
	Lives(allocID string) bool
	// TemplateKey returns the key of a task's node, or nil unless the task exists and has templates.
	TemplateKey(allocID, task string) (NodeKey, error)
}

// Authenticator checks the tokens that tasks present.
type Authenticator struct {
	Keys        Keys
	Allocations Allocations
	// Issuer is the iss that a token must have, unless it has none because it
	// was signed before the cluster had one.
	Issuer   string
	Audience string
}

// IsToken reports whether a credential has the form of a token.
func IsToken(credential string) bool { return strings.Count(credential, ".") == 2 }

// Authenticate returns a token's claims, or a errkind.Forbidden that quotes nothing of it.
func (a Authenticator) Authenticate(token string, now time.Time) (*Claims, error) {
	claims := new(Claims)
	var err error
	if parsed, other := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.HS256}); other == nil {
		err = verifyNodeToken(a.Allocations, parsed, claims)
	} else {
		err = verify(a.Keys, token, claims)
	}
	if err == nil {
		err = a.check(claims, now)
	}
	if err != nil {
		return nil, errkind.New(errkind.Forbidden, "the workload identity is not valid: %w", err)
	}
	return claims, nil
}

func verify[C Claims | Introduction](keys Keys, token string, claims *C) error {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.RS256, jose.EdDSA})
	if err != nil {
		return errors.New("it is not a JWT signed with " + RS256 + " or " + EdDSA)
	}
	key, err := x509.ParsePKIXPublicKey(keys.PublicKey(parsed.Headers[0].KeyID))
	if err != nil {
		return errors.New("its key is not in the keyring")
	}
	if parsed.Claims(key, claims) != nil {
		return errWrongSignature
	}
	return nil
}

func (a Authenticator) check(claims *Claims, now time.Time) error {
	switch {
	case claims.Issuer != "" && claims.Issuer != a.Issuer:
		return errors.New("it is from another issuer")
	case !claims.Audience.Contains(a.Audience):
		return errors.New("it is meant for another audience")
	case !a.Allocations.Lives(claims.AllocationID):
		return cmp.Or(checkTime(&claims.Claims, now), errors.New("its allocation has ended"))
	}
	return checkTime(&claims.Claims, now)
}

func checkTime(claims *jwt.Claims, now time.Time) error {
	switch {
	case claims.NotBefore.Time().After(now.Add(clockSkew)):
		return errors.New("its time has not come")
	case claims.Expiry != nil && !now.Before(claims.Expiry.Time()):
		return errors.New("it has expired")
	}
	return nil
}
