package uplink

import (
	"context"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Sign is a runner.Signer.
func (u *Uplink) Sign(ctx context.Context, allocID, task string, names []string) (map[string]string, error) {
	return u.taskTokens.Sign(ctx, allocID, task, names)
}

// SignForTemplates is a runner.TemplateSigner.
func (u *Uplink) SignForTemplates(ctx context.Context, allocID string, task *structs.Task, refused string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return u.templateTokens.Token(ctx, u.RPC, u.Credentials, allocID, task, refused)
}
