package client

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// identityName is the file whose format also stands for the whole state directory's.
const identityName = "node"

type identity struct{ ID, Secret string }

// loadIdentity returns the node's credentials, which it makes on first use.
func loadIdentity(stateDir string) (rpc.Credentials, error) {
	store := durable.Dir[identity]{Path: stateDir, Format: 1}
	saved, err := store.Load(identityName)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		saved = &identity{ID: uuid.New(), Secret: uuid.New()}
		if err := store.Save(identityName, saved); err != nil {
			return rpc.Credentials{}, fmt.Errorf("save the node's identity: %w", err)
		}
	case err != nil:
		return rpc.Credentials{}, err
	case !uuid.Valid(saved.ID) || saved.Secret == "":
		return rpc.Credentials{}, store.Damaged(identityName, errors.New("it lacks the node's ID or secret"))
	}
	return rpc.Credentials{NodeID: saved.ID, Secret: saved.Secret}, nil
}
