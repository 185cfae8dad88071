package nodes

import (
	"context"
	"sync"

	"github.com/berth-scheduler/berth/internal/server/state"
)

// A batch that reaches either of these is full. They bound how long its entry holds up the state machine.
const (
	batchAllocs = 512
	batchBytes  = 1 << 20
)

// batcher gives the reports that arrive during one commit a single entry in the next. It has no
// timer, so a report that finds nothing under way is written at once.
type batcher[T any] struct {
	write func(context.Context, state.Command) (*state.Result, error)
	join  func([]T) state.Command
	// committing is held for the commit of a batch that is not full.
	committing chan struct{}

	mu   sync.Mutex
	open *batch[T]
}

type batch[T any] struct {
	reports       []T
	allocs, bytes int
	full, done    chan struct{}

	result *state.Result
	err    error
}

func newBatcher[T any](config Config, join func([]T) state.Command) *batcher[T] {
	return &batcher[T]{write: config.Write, join: join, committing: make(chan struct{}, 1)}
}

// submit returns once a report on some allocations is applied.
func (b *batcher[T]) submit(ctx context.Context, report T, allocs, bytes int) error {
	own, position := b.add(report, allocs, bytes)
	if position == 0 {
		b.commit(context.WithoutCancel(ctx), own) // the others still wait if this node hangs up
	}
	<-own.done
	if own.err != nil {
		return own.err
	}
	return own.result.Rejected[position]
}

func (b *batcher[T]) add(report T, allocs, bytes int) (own *batch[T], position int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil {
		b.open = &batch[T]{full: make(chan struct{}), done: make(chan struct{})}
	}
	own = b.open
	own.reports = append(own.reports, report)
	own.allocs += allocs
	own.bytes += bytes
	if own.allocs >= batchAllocs || own.bytes >= batchBytes {
		close(own.full)
		b.open = nil
	}
	return own, len(own.reports) - 1
}

func (b *batcher[T]) commit(ctx context.Context, own *batch[T]) {
	defer close(own.done)
	select {
	case b.committing <- struct{}{}:
		defer func() { <-b.committing }()
	case <-own.full:
	}
	b.mu.Lock()
	if b.open == own {
		b.open = nil
	}
	b.mu.Unlock()
	own.result, own.err = b.write(ctx, b.join(own.reports))
}
