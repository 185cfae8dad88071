package state

import (
	"iter"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const bySecret = "secret"

// Policies are the ACL policies. A token that names a deleted one gets nothing from it.
var Policies = declare(&Table[structs.ACLPolicy]{
	name: "acl_policies", frame: 9, topic: ACLTopic,
	identify: func(p *structs.ACLPolicy) (string, string) { return "", p.Name },
	events: &eventRules[structs.ACLPolicy]{
		topic: PolicyEvents, written: "ACLPolicyUpserted", deleted: "ACLPolicyDeleted",
		modifyIndex: func(p *structs.ACLPolicy) uint64 { return p.ModifyIndex },
	},
	commands: &commandRules[structs.ACLPolicy]{
		put: 19, delete: 20, name: "Policy", field: "Policy", noun: "ACL policy",
		indexes: func(p *structs.ACLPolicy) (_, _ *uint64) { return &p.CreateIndex, &p.ModifyIndex },
	},
})

// Tokens are the ACL tokens, by accessor ID.
var Tokens = declare(&Table[TokenRecord]{
	name: "acl_tokens", frame: 10, topic: ACLTopic, keyedBy: uuidOnly,
	identify: func(r *TokenRecord) (string, string) { return "", r.Token.AccessorID },
	indexes: table.Indexes[TokenRecord]{
		bySecret:   func(r *TokenRecord) []byte { return r.SecretHash },
		byCreation: func(r *TokenRecord) []byte { return creationKey(nameKey(""), r.Token.CreateIndex, r.Token.AccessorID) },
	},
	events: &eventRules[TokenRecord]{
		topic: TokenEvents, written: "ACLTokenUpserted", deleted: "ACLTokenDeleted",
		modifyIndex: func(r *TokenRecord) uint64 { return r.Token.ModifyIndex },
		refine:      func(e *Event, _ Command, _, r *TokenRecord) { e.Row = r.Token },
	},
})

// TokenRecord is a token with the means to recognise it.
type TokenRecord struct {
	Token      *structs.ACLToken
	SecretHash []byte
}

// Policy returns an ACL policy.
func (s *Snapshot) Policy(name string) *structs.ACLPolicy { return Policies.Lookup(s, "", name) }

// Policies yields the ACL policies whose name starts with prefix, by name.
func (s *Snapshot) Policies(prefix string) iter.Seq[*structs.ACLPolicy] {
	return Policies.List(s, "", prefix)
}

// Token returns a token, expired or not.
func (s *Snapshot) Token(accessorID string) *TokenRecord { return Tokens.getByID(s.txn, accessorID) }

// TokenBySecret returns the token whose secret has the given hash, expired or not.
func (s *Snapshot) TokenBySecret(hash []byte) *TokenRecord {
	return Tokens.Find(s.txn, bySecret, hash)
}

// Tokens yields the tokens whose accessor ID starts with prefix, by that ID.
func (s *Snapshot) Tokens(prefix string) iter.Seq[*TokenRecord] {
	return Tokens.List(s, "", prefix)
}

// CreateToken stores a new token.
type CreateToken struct {
	Record TokenRecord
	// Bootstrap marks the token that is made without one. There is one such
	// token, and another only if ResetIndex is the index of the last.
	Bootstrap  bool
	ResetIndex uint64
}

func (c *CreateToken) apply(t *tx) error {
	token := c.Record.Token
	if err := checkBootstrap(t.marks.ACLBootstrap, c.ResetIndex); c.Bootstrap && err != nil {
		return err
	}
	switch {
	case Tokens.Get(t.txn, idKey(token.AccessorID)) != nil, Tokens.Find(t.txn, bySecret, c.Record.SecretHash) != nil:
		return errkind.New(errkind.Conflict, "a token with this accessor or secret exists already")
	case c.Bootstrap:
		t.marks.ACLBootstrap = t.index
	}
	token.CreateIndex = t.index
	token.ModifyIndex = t.index
	Tokens.put(t, &c.Record)
	return nil
}

// CheckBootstrap says why a bootstrap with the given reset index, or 0, would be refused.
func (s *Snapshot) CheckBootstrap(resetIndex uint64) error {
	return checkBootstrap(s.marks.ACLBootstrap, resetIndex)
}

func checkBootstrap(last, resetIndex uint64) error {
	switch {
	case last == 0 || last == resetIndex:
		return nil
	case resetIndex != 0:
		return errkind.New(errkind.Invalid, "Invalid bootstrap reset index (specified %d, reset index: %d)", resetIndex, last)
	}
	return errkind.New(errkind.Invalid, "ACL bootstrap already done (reset index: %d)", last)
}

// UpdateToken changes what can change of a token.
type UpdateToken struct {
	AccessorID string
	Name       string
	Type       string
	Policies   []string
}

func (c *UpdateToken) apply(t *tx) error {
	old := Tokens.getByID(t.txn, c.AccessorID)
	if old == nil {
		return errTokenNotFound
	}
	token := *old.Token
	token.Name = c.Name
	token.Type = c.Type
	token.Policies = c.Policies
	token.ModifyIndex = t.index
	Tokens.put(t, &TokenRecord{&token, old.SecretHash})
	return nil
}

var errTokenNotFound = errkind.New(errkind.NotFound, "ACL token not found")

// DeleteToken removes a token.
type DeleteToken struct{ AccessorID string }

func (c *DeleteToken) apply(t *tx) error {
	old := Tokens.getByID(t.txn, c.AccessorID)
	if old == nil {
		return errTokenNotFound
	}
	Tokens.delete(t, old)
	return nil
}
