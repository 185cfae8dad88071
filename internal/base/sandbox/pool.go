package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/berth-scheduler/berth/internal/base/notify"
)

// keepFor is how long a child waits for more work. It spares a burst the cost of starting, and an idle agent that of keeping.
const keepFor = 3 * time.Second

// pool gives out slots, and keeps the children that have finished their work.
type pool struct {
	size  int
	slots *semaphore.Weighted
	kept  chan struct{}
	// spare offers a child that has not worked yet, if one is kept.
	spare   chan *child
	sparing sync.Once

	mu     sync.Mutex
	shares map[string]*share
	idle   []*child // the oldest first
}

// share is a tenant's part of the slots.
type share struct {
	slots   *semaphore.Weighted
	callers int
}

func (p *pool) open(size int) {
	p.size = size
	p.slots = semaphore.NewWeighted(int64(size))
	p.kept = make(chan struct{}, 1)
	p.shares = map[string]*share{}
	p.spare = make(chan *child)
	go p.retire()
}

func (p *pool) enter(ctx context.Context, tenant string) (leave func(), err error) {
	p.mu.Lock()
	own := p.shares[tenant]
	if own == nil {
		own = &share{slots: semaphore.NewWeighted(int64(p.size+1) / 2)}
		p.shares[tenant] = own
	}
	own.callers++
	p.mu.Unlock()
	forget := func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		own.callers--
		if own.callers == 0 {
			delete(p.shares, tenant)
		}
	}
	err = own.slots.Acquire(ctx, 1)
	if err == nil {
		err = p.slots.Acquire(ctx, 1)
		if err != nil {
			own.slots.Release(1)
		}
	}
	if err != nil {
		forget()
		return nil, context.Cause(ctx)
	}
	return func() {
		p.slots.Release(1)
		own.slots.Release(1)
		forget()
	}, nil
}

// take returns nil if the tenant has no idle child, and there is no spare.
func (p *pool) take(tenant string) *child {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, c := range slices.Backward(p.idle) {
		if c.tenant == tenant && c.waits() {
			p.idle = slices.Delete(p.idle, i, i+1)
			return c
		}
	}
	select {
	case c := <-p.spare:
		c.tenant = tenant
		if c.waits() {
			return c
		}
		go c.end()
	default:
	}
	return nil
}

func (p *pool) keep(c *child) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == p.size {
		p.dropOldest()
	}
	c.idleFor, p.idle = 0, append(p.idle, c)
	notify.Send(p.kept)
}

func (p *pool) dropOldest() {
	go p.idle[0].end()
	p.idle = slices.Delete(p.idle, 0, 1)
}

// retire ends the children that have waited long enough. It sleeps while there are none.
func (p *pool) retire() {
	const step = time.Second
	for range p.kept {
		for waiting := true; waiting; {
			time.Sleep(step)
			p.mu.Lock()
			for _, c := range p.idle {
				c.idleFor += step
			}
			for len(p.idle) > 0 && p.idle[0].idleFor >= keepFor {
				p.dropOldest()
			}
			waiting = len(p.idle) > 0
			p.mu.Unlock()
		}
	}
}
