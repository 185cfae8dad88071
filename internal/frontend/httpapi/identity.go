package httpapi

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/keyring"
	"github.com/berth-scheduler/berth/internal/server/state"
)

const jwksPath = "/.well-known/jwks.json"

// readJWKS needs no leader, so that others can verify tokens during an outage.
func (h *handler) readJWKS(r *request) error {
	snapshot, err := h.read(r, state.KeysTopic)
	if err != nil {
		return err
	}
	var set jose.JSONWebKeySet
	for key := range snapshot.RootKeys() {
		published, err := identity.Publish(key.ID, key.Algorithm, key.Public)
		if err != nil {
			return err
		}
		set.Keys = append(set.Keys, published)
	}
	if len(set.Keys) == 0 { // a verifier would keep an empty set
		return errkind.New(errkind.Unavailable, "this server has no keys yet: try again once the cluster has a leader")
	}
	r.w.Header().Set("Cache-Control", "max-age=300")
	return r.reply(set)
}

type openIDConfiguration struct {
	Issuer        string   `json:"issuer"`
	JWKS          string   `json:"jwks_uri"`
	Algorithms    []string `json:"id_token_signing_alg_values_supported"`
	ResponseTypes []string `json:"response_types_supported"`
	SubjectTypes  []string `json:"subject_types_supported"`
}

func (h *handler) readOpenIDConfiguration(r *request) error {
	issuer := h.Server.Keyring.OIDCIssuer()
	if issuer == "" {
		return errkind.New(errkind.NotFound, "OIDC discovery is off: set server.oidc_issuer")
	}
	algorithms := []string{identity.RS256, h.Server.Keyring.Algorithm()} // OIDC wants RS256 listed in any case
	for key := range h.Server.State().Snapshot().RootKeys() {
		algorithms = append(algorithms, key.Algorithm)
	}
	slices.Sort(algorithms)
	return r.reply(openIDConfiguration{
		Issuer: issuer, JWKS: strings.TrimSuffix(issuer, "/") + jwksPath,
		Algorithms: slices.Compact(algorithms), ResponseTypes: []string{"code"}, SubjectTypes: []string{"public"},
	})
}

func showRootKey(key *state.RootKey) api.RootKey {
	shown := api.RootKey{
		KeyID: key.ID, Algorithm: key.Algorithm, State: api.RootKeyInactive, Wrapped: key.WrappedBy != "",
		CreateTime: key.CreateTime, PublishTime: key.PublishTime, CreateIndex: key.CreateIndex, ModifyIndex: key.ModifyIndex,
	}
	if key.Active {
		shown.State = api.RootKeyActive
	} else if key.Prepublished() {
		shown.State = api.RootKeyPrepublished
	}
	return shown
}

func (h *handler) listRootKeys(r *request) error {
	snapshot, err := h.read(r, state.KeysTopic)
	if err != nil {
		return err
	}
	newestFirst := func(a, b *state.RootKey) int { return cmp.Compare(b.CreateIndex, a.CreateIndex) }
	return replyList(r, slices.SortedFunc(snapshot.RootKeys(), newestFirst), func(key *state.RootKey) api.RootKey {
		shown := showRootKey(key)
		if sealing := snapshot.SealingKey(key.ID); sealing != nil {
			for range snapshot.VariablesSealedBy(sealing) {
				shown.Variables++
			}
			for range snapshot.VolumesSealedBy(sealing) {
				shown.Variables++
			}
			if sealing.Condemned {
				shown.State = api.RootKeyRekeying
			}
		}
		return shown
	})
}

func (h *handler) rotateRootKey(r *request) error {
	rotation := keyring.Rotation{Force: r.boolParam("force", false), Full: r.boolParam("full", false)}
	if nanos := r.uintParam("publish_time", 63); nanos != 0 {
		rotation.From = time.Unix(0, int64(nanos))
	}
	if r.badParam != nil {
		return r.badParam
	}
	key, err := h.Server.Keyring.Rotate(r.Context(), rotation)
	if err != nil {
		return err
	}
	setIndex(r.w, key.ModifyIndex)
	return r.reply(api.RotateKeyResponse{Key: showRootKey(key), Index: key.ModifyIndex})
}

func (h *handler) removeRootKey(r *request) error {
	force := r.boolParam("force", false)
	if r.badParam != nil {
		return r.badParam
	}
	return r.replyWritten(h.Server.Keyring.Remove(r.Context(), r.id, force))
}
