// Package tokens is a node's way to the tokens of its tasks. Real and simulated nodes share it.
package tokens

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/keylock"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Templates makes the tokens that templates read with. It asks the servers only for its key. The zero value is ready for use.
type Templates struct {
	lock keylock.Locks[struct{}] // a mutex that a caller can give up waiting for
	key  identity.NodeKey
	// ahead is how far the servers' clock is ahead of the node's.
	ahead time.Duration
}

// Token returns a new token for a task's templates. refused is one that a server has turned down, or "".
func (t *Templates) Token(ctx context.Context, client *rpc.Client, node rpc.Credentials, allocID string, task *structs.Task, refused string) (
	string, error,
) {
	key, now, err := t.currentKey(ctx, client, node, refused)
	if errkind.KindOf(err) == errkind.Invalid { // the servers are still being upgraded
		request := &rpc.SignRequest{Credentials: node, AllocID: allocID, Task: task.Name, Names: []string{identity.DefaultName}}
		signed, err := rpc.SignIdentities.Call(ctx, client, request)
		if err != nil {
			return "", err
		}
		return signed.ByName[identity.DefaultName], nil
	}
	if err != nil {
		return "", err
	}
	var expiry time.Time
	if ttl := identity.Default(task).TTL; ttl > 0 {
		expiry = now.Add(ttl)
	}
	return key.Sign(allocID, task.Name, expiry)
}

// currentKey fetches the key again if one of its tokens was refused, since a rotation ends it. It also returns the servers' time.
func (t *Templates) currentKey(ctx context.Context, client *rpc.Client, node rpc.Credentials, refused string) (
	identity.NodeKey, time.Time, error,
) {
	unlock, err := t.lock.Lock(ctx, struct{}{})
	if err != nil {
		return nil, time.Time{}, err
	}
	defer unlock()
	if t.key == nil || refused != "" && t.key.Signed(refused) {
		t.key = nil
		answer, err := rpc.ReadNodeKey.Call(ctx, client, &node)
		if err != nil {
			return nil, time.Time{}, err
		}
		t.key = answer.Secret
		t.ahead = time.Until(time.Unix(0, answer.Now))
	}
	return t.key, time.Now().Add(t.ahead), nil
}
