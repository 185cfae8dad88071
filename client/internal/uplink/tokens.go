package uplink

import (
	"context"
	"fmt"

	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// Sign is a runner.Signer.
func (u *Uplink) Sign(ctx context.Context, allocID, task string, names []string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request := &rpc.SignRequest{Credentials: u.Credentials, AllocID: allocID, Task: task, Names: names}
	tokens, err := rpc.SignIdentities.Call(ctx, u.RPC, request)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if tokens.ByName[name] == "" {
			return nil, fmt.Errorf("the server sent no token for identity %q", name)
		}
	}
	return tokens.ByName, nil
}
