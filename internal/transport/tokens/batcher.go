package tokens

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// Batcher gets the tokens that tasks see. It needs no timer to batch: what comes during one call goes in the next.
type Batcher struct {
	RPC         *rpc.Client
	Credentials rpc.Credentials
	Timeout     time.Duration // of one call

	mu      sync.Mutex
	waiting []*order
	calling bool
}

// order is one task's request. Its results are set once done is closed.
type order struct {
	task   rpc.TaskIdentities
	done   chan struct{}
	tokens rpc.Tokens
	err    error
}

// Sign returns a token for each name. If the error is errkind.Forbidden, asking again is of no use.
func (b *Batcher) Sign(ctx context.Context, allocID, task string, names []string) (map[string]string, error) {
	own := &order{task: rpc.TaskIdentities{AllocID: allocID, Task: task, Names: names}, done: make(chan struct{})}
	b.mu.Lock()
	b.waiting = append(b.waiting, own)
	if !b.calling {
		b.calling = true
		go b.callUntilDone(context.WithoutCancel(ctx))
	}
	b.mu.Unlock()
	select {
	case <-own.done:
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		b.waiting = slices.DeleteFunc(b.waiting, func(other *order) bool { return other == own })
		return nil, ctx.Err()
	}
	if own.err != nil {
		return nil, own.err
	}
	if own.tokens.Refusal != "" {
		return nil, errkind.New(errkind.Forbidden, "%s", own.tokens.Refusal)
	}
	for _, name := range names {
		if own.tokens.ByName[name] == "" {
			return nil, fmt.Errorf("the server sent no token for identity %q", name)
		}
	}
	return own.tokens.ByName, nil
}

func (b *Batcher) callUntilDone(ctx context.Context) {
	for orders := b.take(); len(orders) > 0; orders = b.take() {
		var tasks []rpc.TaskIdentities
		for _, o := range orders {
			tasks = append(tasks, o.task)
		}
		call, cancel := context.WithTimeout(ctx, b.Timeout)
		signed, err := rpc.SignTasks(call, b.RPC, b.Credentials, tasks)
		cancel()
		for i, o := range orders {
			o.err = err
			if err == nil {
				o.tokens = signed[i]
			}
			close(o.done)
		}
	}
}

func (b *Batcher) take() []*order {
	b.mu.Lock()
	defer b.mu.Unlock()
	orders := slices.Clone(b.waiting[:min(len(b.waiting), rpc.MaxSignBatch)])
	b.waiting = slices.Delete(b.waiting, 0, len(orders))
	b.calling = len(orders) > 0
	return orders
}
