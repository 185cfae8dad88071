package state

import (
	"iter"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const bySecret = "secret"

var (
	policies = table[structs.ACLPolicy]{"acl_policies", indexes[structs.ACLPolicy]{
		byID: func(p *structs.ACLPolicy) []byte { return nameKey(p.Name) },
	}}
	tokens = table[TokenRecord]{"acl_tokens", indexes[TokenRecord]{
		byID:     func(r *TokenRecord) []byte { return idKey(r.Token.AccessorID) },
		bySecret: func(r *TokenRecord) []byte { return r.SecretHash },
	}}
)

// TokenRecord is a token with the means to recognise it.
type TokenRecord struct {
	Token      *structs.ACLToken
	SecretHash []byte
}

// Policy returns an ACL policy.
func (s *Snapshot) Policy(name string) *structs.ACLPolicy {
	return policies.get(s.read(), nameKey(name))
}

// Policies yields the ACL policies whose name starts with prefix, by name.
func (s *Snapshot) Policies(prefix string) iter.Seq[*structs.ACLPolicy] {
	return policies.scan(s.read(), byID, []byte(prefix))
}

// Token returns a token, expired or not.
func (s *Snapshot) Token(accessorID string) *TokenRecord { return tokens.getByID(s.read(), accessorID) }

// TokenBySecret returns the token whose secret has the given hash, expired or not.
func (s *Snapshot) TokenBySecret(hash []byte) *TokenRecord {
	return tokens.find(s.read(), bySecret, hash)
}

// Tokens yields the tokens whose accessor ID starts with prefix, by that ID.
func (s *Snapshot) Tokens(prefix string) iter.Seq[*TokenRecord] {
	return withIDPrefix(s, tokens, prefix, func(r *TokenRecord) string { return r.Token.AccessorID })
}

// PutPolicy creates or replaces an ACL policy.
type PutPolicy struct{ Policy *structs.ACLPolicy }

func (*PutPolicy) kind() commandKind { return kindPutPolicy }

func (c *PutPolicy) apply(t *tx) error {
	c.Policy.CreateIndex = t.index
	c.Policy.ModifyIndex = t.index
	t.marks.ACL = t.index
	if old := policies.get(t.txn, nameKey(c.Policy.Name)); old != nil {
		c.Policy.CreateIndex = old.CreateIndex
	}
	policies.put(t.txn, c.Policy)
	return nil
}

// DeletePolicy removes an ACL policy. Tokens that name it get nothing from it.
type DeletePolicy struct{ Name string }

func (*DeletePolicy) kind() commandKind { return kindDeletePolicy }

func (c *DeletePolicy) apply(t *tx) error {
	old := policies.get(t.txn, nameKey(c.Name))
	if old == nil {
		return errkind.New(errkind.NotFound, "ACL policy not found")
	}
	policies.delete(t.txn, old)
	t.marks.ACL = t.index
	return nil
}

// CreateToken stores a new token.
type CreateToken struct {
	Record TokenRecord
	// Bootstrap marks the token that is made without one. There is one such
	// token, and another only if ResetIndex is the index of the last.
	Bootstrap  bool
	ResetIndex uint64
}

func (*CreateToken) kind() commandKind { return kindCreateToken }

func (c *CreateToken) apply(t *tx) error {
	token := c.Record.Token
	if err := checkBootstrap(t.marks.ACLBootstrap, c.ResetIndex); c.Bootstrap && err != nil {
		return err
	}
	switch {
	case tokens.get(t.txn, idKey(token.AccessorID)) != nil, tokens.find(t.txn, bySecret, c.Record.SecretHash) != nil:
		return errkind.New(errkind.Conflict, "a token with this accessor or secret exists already")
	case c.Bootstrap:
		t.marks.ACLBootstrap = t.index
	}
	token.CreateIndex = t.index
	token.ModifyIndex = t.index
	t.marks.ACL = t.index
	tokens.put(t.txn, &c.Record)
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

func (*UpdateToken) kind() commandKind { return kindUpdateToken }

func (c *UpdateToken) apply(t *tx) error {
	old := tokens.getByID(t.txn, c.AccessorID)
	if old == nil {
		return errTokenNotFound
	}
	token := *old.Token
	token.Name, token.Type, token.Policies = c.Name, c.Type, c.Policies
	token.ModifyIndex = t.index
	t.marks.ACL = t.index
	tokens.put(t.txn, &TokenRecord{&token, old.SecretHash})
	return nil
}

var errTokenNotFound = errkind.New(errkind.NotFound, "ACL token not found")

// DeleteToken removes a token.
type DeleteToken struct{ AccessorID string }

func (*DeleteToken) kind() commandKind { return kindDeleteToken }

func (c *DeleteToken) apply(t *tx) error {
	old := tokens.getByID(t.txn, c.AccessorID)
	if old == nil {
		return errTokenNotFound
	}
	tokens.delete(t.txn, old)
	t.marks.ACL = t.index
	return nil
}
