package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// bootstrapResetFile, in the leader's data directory, allows another bootstrap.
	bootstrapResetFile = "acl-bootstrap-reset"
	maxACLText         = 256
)

// TokenWithSecret returns the token that a secret belongs to, expired or not, or nil.
func TokenWithSecret(snapshot *state.Snapshot, secret string) *structs.ACLToken {
	if record := snapshot.TokenBySecret(state.HashSecret(secret)); record != nil {
		return record.Token
	}
	return nil
}

func checkPolicy(policy *structs.ACLPolicy) error {
	if err := state.CheckName("policy", policy.Name); err != nil {
		return err
	}
	if policy.Name == "self" {
		return errkind.New(errkind.Invalid, `"self" cannot name a policy: that path lists the caller's own`)
	}
	if len(policy.Description) > maxACLText {
		return errkind.New(errkind.Invalid, "a policy's description may be %d bytes long", maxACLText)
	}
	if to := policy.JobACL; to != nil {
		if to.Namespace == "" || to.Group != "" && to.JobID == "" || to.Task != "" && to.Group == "" {
			return errkind.New(errkind.Invalid,
				"to attach a policy to a job, group or task, also name the namespace, job and group that it is in")
		}
		if err := state.CheckName("namespace", to.Namespace); err != nil {
			return err
		}
	}
	if _, err := acl.Parse(policy.Rules); err != nil {
		return errkind.New(errkind.Invalid, "the rules of policy %q are not valid:\n%w", policy.Name, err)
	}
	return nil
}

// IssuedToken is a new token with its secret, which cannot be had again.
type IssuedToken struct {
	Token  *structs.ACLToken
	Secret string
}

// Bootstrap makes the first management token, with the given secret or a new one.
func (s *Server) Bootstrap(ctx context.Context, secret string) (*IssuedToken, error) {
	if secret == "" {
		secret = uuid.New()
	} else if !uuid.Valid(secret) {
		return nil, errkind.New(errkind.Invalid, "the bootstrap secret must be a UUID in lower case, as from uuidgen")
	}
	resetIndex, err := s.bootstrapResetIndex()
	if err != nil {
		return nil, err
	}
	// Anyone may ask, so a refusal must not cost an entry in the log.
	if err := s.store.Snapshot().CheckBootstrap(resetIndex); err != nil {
		return nil, err
	}
	token := structs.ACLToken{Name: "Bootstrap Token", Type: structs.ACLManagementToken, Global: true, CreateTime: time.Now().UTC()}
	issued, err := s.issue(ctx, &state.CreateToken{Bootstrap: true, ResetIndex: resetIndex}, token, secret)
	if err == nil {
		s.log.Info("bootstrapped ACLs", "accessor_id", issued.Token.AccessorID, "reset", resetIndex != 0)
	}
	return issued, err
}

func (s *Server) bootstrapResetIndex() (uint64, error) {
	text, err := os.ReadFile(filepath.Join(s.config.DataDir, bootstrapResetFile))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, fmt.Errorf("read the leader's %s file: %w", bootstrapResetFile, errors.Unwrap(err))
	}
	index, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return 0, errkind.New(errkind.Invalid, "the leader's %s file must hold only the reset index: correct or remove it", bootstrapResetFile)
	}
	return index, nil
}

// CreateToken checks and stores a token. The caller sets its times.
func (s *Server) CreateToken(ctx context.Context, token structs.ACLToken) (*IssuedToken, error) {
	return s.issue(ctx, &state.CreateToken{}, token, uuid.New())
}

func (s *Server) issue(ctx context.Context, command *state.CreateToken, token structs.ACLToken, secret string) (*IssuedToken, error) {
	token.AccessorID = uuid.New()
	command.Record = state.TokenRecord{Token: new(token), SecretHash: state.HashSecret(secret)}
	result, err := s.Write(ctx, command)
	if err != nil {
		return nil, err
	}
	token.CreateIndex, token.ModifyIndex = result.Index, result.Index
	return &IssuedToken{&token, secret}, nil
}

func checkToken(name, tokenType string, policies []string) error {
	switch {
	case len(name) > maxACLText:
		return errkind.New(errkind.Invalid, "a token's name may be %d bytes long", maxACLText)
	case tokenType != structs.ACLClientToken && tokenType != structs.ACLManagementToken:
		return errkind.New(errkind.Invalid, "a token's type must be client or management, not %q", tokenType)
	case tokenType == structs.ACLClientToken && len(policies) == 0:
		return errkind.New(errkind.Invalid, "a client token needs at least one policy")
	case tokenType == structs.ACLManagementToken && len(policies) > 0:
		return errkind.New(errkind.Invalid, "a management token may do everything, and so takes no policies")
	}
	for _, policy := range policies {
		if err := state.CheckName("policy", policy); err != nil {
			return err
		}
	}
	return nil
}
