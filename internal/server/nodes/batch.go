package nodes

import (
	"context"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
)

// A batch that reaches either of these is full. They bound how long its entry holds up the state machine.
const (
	batchAllocs = 512
	batchBytes  = 1 << 20
)

// crowdPeriod spaces the entries while several nodes report at once. On a fast disk each entry
// would have only a few reports, and cost every server far more to commit than to apply.
const crowdPeriod = 10 * time.Millisecond

// batcher gives the reports that arrive during one commit a single entry in the next. A report
// that finds nothing under way is written at once, unless it follows an entry of several nodes.
type batcher[T any] struct {
	write func(context.Context, state.Command) (*state.Result, error)
	join  func([]T) state.Command
	// committing is held for the commit of a batch that is not full.
	committing chan struct{}
	// resume is when the next such batch may be written. It is guarded by committing.
	resume time.Time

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
		b.awaitResume(own)
		b.seal(own)
		if len(own.reports) > 1 {
			// On whole periods, so that the entries of all batchers share a sync.
			b.resume = time.Now().Truncate(crowdPeriod).Add(crowdPeriod)
		}
	case <-own.full:
	}
	own.result, own.err = b.write(ctx, b.join(own.reports))
}

func (b *batcher[T]) awaitResume(own *batch[T]) {
	pause := time.Until(b.resume)
	if pause <= 0 || pause > crowdPeriod { // the latter if the clock was set back
		return
	}
	select {
	case <-time.After(pause):
	case <-own.full:
	}
}

// seal makes later reports begin another batch. A full one is sealed already.
func (b *batcher[T]) seal(own *batch[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == own {
		b.open = nil
	}
}
