package identity

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/berth-scheduler/berth/internal/base/uuid"
)

// introductionAudience keeps whoever trusts the cluster's tasks from taking an introduction for one.
const introductionAudience = "node-introduction"

// Introduction is what a token says that lets a new node join.
type Introduction struct {
	jwt.Claims
	NodeName string `json:"nomad_node_name"` // empty for any
	// NodePool is never empty, and no task's token has it, whatever audience its job asks for.
	NodePool string `json:"nomad_node_pool"`
}

// Introduce returns a token for nodes of a pool and, unless it is empty, of a name.
func (s *Signer) Introduce(region, name, pool string, now time.Time, ttl time.Duration) (string, error) {
	return sign(s, &Introduction{NodeName: name, NodePool: pool, Claims: jwt.Claims{
		ID: uuid.New(), Audience: jwt.Audience{introductionAudience},
		Subject:  strings.Join([]string{introductionAudience, region, pool, name, DefaultName}, ":"),
		IssuedAt: jwt.NewNumericDate(now), NotBefore: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(ttl)),
	}})
}

// CheckIntroduction says why a token does not admit a node. It quotes nothing secret.
func CheckIntroduction(keys Keys, token, name, pool string, now time.Time) error {
	if token == "" {
		return errors.New("it is missing")
	}
	var claims Introduction
	if err := verify(keys, token, &claims); err != nil {
		return err
	}
	switch {
	case claims.NodePool == "" || claims.Expiry == nil || !claims.Audience.Contains(introductionAudience):
		return errors.New("it is a token of another kind")
	case claims.NodePool != pool:
		return fmt.Errorf("it is for node pool %q", claims.NodePool)
	case claims.NodeName != "" && claims.NodeName != name:
		return fmt.Errorf("it is for node %q", claims.NodeName)
	}
	return checkTime(&claims.Claims, now)
}
