package httpapi

import (
	"cmp"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Nomad's bounds on the life of a token that expires.
const (
	defaultMinTokenTTL = time.Minute
	defaultMaxTokenTTL = 24 * time.Hour
)

func showToken(t *structs.ACLToken, secret string) *api.ACLToken {
	shown := &api.ACLToken{
		AccessorID: t.AccessorID, SecretID: secret, Name: t.Name, Type: t.Type, Policies: t.Policies, Global: t.Global,
		CreateTime: t.CreateTime.UTC(), CreateIndex: t.CreateIndex, ModifyIndex: t.ModifyIndex,
	}
	if t.ExpirationTime != nil {
		shown.ExpirationTime = new(t.ExpirationTime.UTC())
		shown.ExpirationTTL = api.TTL(t.ExpirationTime.Sub(t.CreateTime))
	}
	return shown
}

func (r *request) replyIssued(issued *server.IssuedToken, err error) error {
	if err != nil {
		return err
	}
	setIndex(r.w, issued.Token.CreateIndex)
	return r.replySecret(issued.Token, issued.Secret)
}

func (r *request) replySecret(token *structs.ACLToken, secret string) error {
	r.w.Header().Set("Cache-Control", "no-store")
	return r.reply(showToken(token, secret))
}

func (h *handler) bootstrap(r *request) error {
	var body api.ACLBootstrapRequest
	if err := r.decodeOptional(&body); err != nil {
		return err
	}
	return r.replyIssued(h.Server.Bootstrap(r.Context(), body.BootstrapSecret))
}

// A token is not written whole, so putToken and deleteToken have routes of their own.
var _ = serve(&object[state.TokenRecord]{
	table: state.Tokens, noun: "ACL token", onlyWithACLs: true,
	listPath: "/v1/acl/tokens", itemPath: "/v1/acl/token/{id}",
	list: management, read: ownToken,
	show: func(_ view, record *state.TokenRecord) any { return showToken(record.Token, "") },
	adjust: func(r *request, list *listing[*state.TokenRecord]) {
		onlyGlobal := r.boolParam("global", false)
		list.keep = func(record *state.TokenRecord) bool { return record.Token.Global || !onlyGlobal }
	},
	createIndex: func(record *state.TokenRecord) uint64 { return record.Token.CreateIndex },
})

func (h *handler) readOwnToken(r *request) error {
	if _, err := h.read(r, state.ACLTopic); err != nil {
		return err
	}
	if r.token == nil { // Nomad's tools then ask for the policies of a workload identity
		return notFound("ACL token")
	}
	return r.replySecret(r.token, r.secret())
}

// putToken updates the token that the path or the body names, or else makes one.
func (h *handler) putToken(r *request) error {
	var body api.ACLToken
	if err := r.decode(&body); err != nil {
		return err
	}
	if r.id != "" && body.AccessorID != "" && r.id != body.AccessorID {
		return invalid("the path and the body have different accessor IDs")
	}
	if len(body.Roles) > 0 {
		return errNoRoles
	}
	body.AccessorID = cmp.Or(body.AccessorID, r.id)
	if body.AccessorID != "" {
		return h.updateToken(r, &body)
	}
	if body.SecretID != "" {
		return invalid("the server chooses a token's secret: remove SecretID")
	}
	token := structs.ACLToken{Name: body.Name, Type: body.Type, Policies: body.Policies, Global: body.Global, CreateTime: time.Now().UTC()}
	var err error
	token.ExpirationTime, err = h.expiry(&body, token.CreateTime)
	if err != nil {
		return err
	}
	return r.replyIssued(h.Server.CreateToken(r.Context(), token))
}

// expiry returns when a new token ends, or nil. As in Nomad, a time outranks a TTL.
func (h *handler) expiry(wanted *api.ACLToken, now time.Time) (*time.Time, error) {
	life := time.Duration(wanted.ExpirationTTL)
	if wanted.ExpirationTime != nil && !wanted.ExpirationTime.IsZero() {
		life = wanted.ExpirationTime.Sub(now)
	} else if life == 0 {
		return nil, nil
	}
	least := cmp.Or(h.MinTokenTTL, defaultMinTokenTTL)
	most := cmp.Or(h.MaxTokenTTL, defaultMaxTokenTTL)
	if life < least || life > most {
		return nil, invalid("a token must expire from %s to %s after it is made, not %s: "+
			"acl.token_min_expiration_ttl and acl.token_max_expiration_ttl set these bounds", least, most, life.Round(time.Millisecond))
	}
	return new(now.Add(life)), nil
}

func (h *handler) updateToken(r *request, wanted *api.ACLToken) error {
	snapshot, err := h.current(r)
	if err != nil {
		return err
	}
	record := snapshot.Token(wanted.AccessorID)
	if record == nil {
		return notFound("ACL token")
	}
	token := *record.Token
	switch old := showToken(&token, ""); {
	case wanted.Global != old.Global:
		return invalid("whether a token is global cannot change: send Global = %t", old.Global)
	case wanted.ExpirationTTL != 0 && wanted.ExpirationTTL != old.ExpirationTTL,
		wanted.ExpirationTime != nil && (old.ExpirationTime == nil || !wanted.ExpirationTime.Equal(*old.ExpirationTime)):
		return invalid("a token's expiry cannot change: make a new token")
	case wanted.SecretID != "" && server.TokenWithSecret(snapshot, wanted.SecretID) != record.Token:
		return invalid("a token's secret cannot change: make a new token")
	}
	token.Name = wanted.Name
	token.Type = wanted.Type
	token.Policies = wanted.Policies
	command := &state.UpdateToken{AccessorID: token.AccessorID, Name: token.Name, Type: token.Type, Policies: token.Policies}
	token.ModifyIndex, err = h.write(r, command)
	if err != nil {
		return err
	}
	setIndex(r.w, token.ModifyIndex)
	return r.reply(showToken(&token, ""))
}

func (h *handler) deleteToken(r *request) error {
	return r.replyWritten(h.write(r, &state.DeleteToken{AccessorID: r.id}))
}
