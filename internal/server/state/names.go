package state

import (
	"crypto/sha256"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/pattern"
)

var validName = pattern.NewLazy(`^[a-zA-Z0-9_-]{1,128}$`)

// CheckName refuses a name that a namespace, a node pool or a policy cannot have.
func CheckName(kind, name string) error {
	if !validName.MatchString(name) {
		return errkind.New(errkind.Invalid, "%q cannot name a %s: use up to 128 letters, digits, dashes and underscores", name, kind)
	}
	return nil
}

// HashSecret returns what is stored of a node's or a token's secret.
func HashSecret(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}
