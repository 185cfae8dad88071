package rpc

import (
	"context"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

//go:generate go tool msgp -file identity.go -o identity_gen.go -io=false -tests=false

var (
	// SignIdentities makes new tokens for a task. It answers errkind.Forbidden if
	// the allocation is not the node's, or has ended.
	SignIdentities = newMethod[SignRequest, Tokens]("Node.SignIdentities")
	// SignBatch does the same for several tasks. Use it through SignTasks.
	SignBatch = newMethod[SignBatchRequest, SignedBatch]("Node.SignBatch")
	// ReadNodeKey returns the key with which a node signs for its tasks' templates.
	// It answers errkind.Invalid while a server could not verify such tokens.
	ReadNodeKey = newMethod[Credentials, NodeKey]("Node.ReadKey")
)

// MaxSignBatch is the most tasks in one call of SignBatch. It keeps a call with RSA to a tenth of a second.
const MaxSignBatch = 64

// SignRequest names some of the identities that a task exposes.
type SignRequest struct {
	Credentials Credentials
	AllocID     string
	Task        string
	Names       []string
}

// TaskIdentities is one task's part of a SignBatchRequest.
type TaskIdentities struct {
	AllocID, Task string
	Names         []string
}

// SignBatchRequest lists tasks of one node.
type SignBatchRequest struct {
	Credentials Credentials
	Tasks       []TaskIdentities
	// MayDecline is set by a follower that would sign in place of a busy leader.
	MayDecline bool
}

// Tokens has a JWT for each name that was asked for, or in a batch the reason why there never will be.
type Tokens struct {
	ByName  map[string]string
	Refusal string
}

// SignedBatch has the Tokens of each task, in the request's order.
type SignedBatch struct {
	Tasks []Tokens
	// DeclinedAt is set instead by a leader that declines. It is the index that the follower's state must reach.
	DeclinedAt uint64
}

// NodeKey is an identity.NodeKey, and the time by which the servers judge its tokens, in Unix nanoseconds.
type NodeKey struct {
	Secret []byte
	Now    int64
}

// SignTasks returns the Tokens of up to MaxSignBatch tasks. It asks for each in turn while a server lacks SignBatch.
func SignTasks(ctx context.Context, client *Client, credentials Credentials, tasks []TaskIdentities) ([]Tokens, error) {
	batch, err := SignBatch.Call(ctx, client, &SignBatchRequest{Credentials: credentials, Tasks: tasks})
	switch {
	case err == nil && len(batch.Tasks) != len(tasks):
		return nil, errkind.New(errkind.Unavailable, "the server answered for %d tasks of %d", len(batch.Tasks), len(tasks))
	case err == nil:
		return batch.Tasks, nil
	case errkind.KindOf(err) != errkind.Invalid:
		return nil, err
	}
	var all []Tokens
	for _, task := range tasks {
		request := &SignRequest{Credentials: credentials, AllocID: task.AllocID, Task: task.Task, Names: task.Names}
		tokens, err := SignIdentities.Call(ctx, client, request)
		if errkind.KindOf(err) == errkind.Forbidden {
			tokens = &Tokens{Refusal: err.Error()}
		} else if err != nil {
			return nil, err
		}
		all = append(all, *tokens)
	}
	return all, nil
}
