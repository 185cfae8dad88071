package balancer

import (
	"context"
	"maps"
	"net/netip"
	"time"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

const (
	// A sweep reads all that the kernel tracks, so the next waits for this many times as long as it took.
	sweepPauseFactor = 50
	maxSweepPause    = 10 * time.Second
	// hostPause is the time between looks at what the host's rules need besides.
	hostPause = 2 * time.Second
)

// sweepBy has a view's flows looked at no later than a time.
func (b *Balancer) sweepBy(v *view, at time.Time) {
	if v.sweepAt.IsZero() || at.Before(v.sweepAt) {
		v.sweepAt = at
		notify.Send(b.due)
	}
}

// Run ends the flows to instances that are gone, until ctx ends. Only a flow's first packet
// is balanced, so a steady UDP sender would otherwise never reach another instance.
func (b *Balancer) Run(ctx context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		next := b.sweep(began)
		if _, err := b.Tend("", nil); err != nil {
			b.log.Debug("cannot prepare the host for virtual addresses", "error", err)
		}
		retry.Sleep(ctx, min(sweepPauseFactor*time.Since(began), maxSweepPause))
		select {
		case <-ctx.Done():
		case <-b.due:
		case <-time.After(time.Until(next)):
		}
	}
}

// sweep looks at the flows of the views that are due, and returns when to come back.
func (b *Balancer) sweep(now time.Time) (next time.Time) {
	next = now.Add(hostPause)
	due := map[string]*view{} // by namespace
	b.mu.Lock()
	for _, v := range b.views {
		if !v.sweepAt.IsZero() && !v.sweepAt.After(now) {
			due[v.Namespace] = v
			v.expire(now)
		}
		if !v.sweepAt.IsZero() && v.sweepAt.Before(next) {
			next = v.sweepAt
		}
	}
	b.mu.Unlock()
	for namespace, v := range due {
		if err := b.kernel.Forget(namespace, b.staleIn(v)); err != nil {
			b.log.Warn("cannot forget the flows to instances that are gone; UDP senders go unheard until they pause", "error", err)
		}
	}
	return next
}

// expire forgets the former targets whose time is up, and plans the sweep for the next.
func (v *view) expire(now time.Time) {
	maps.DeleteFunc(v.leaving, func(_ route, until time.Time) bool { return !until.After(now) })
	v.sweepAt = time.Time{}
	for _, until := range v.leaving {
		if v.sweepAt.IsZero() || until.Before(v.sweepAt) {
			v.sweepAt = until
		}
	}
}

// staleIn returns the test, for one sweep, of whether a flow leads from a virtual address to none of its instances.
func (b *Balancer) staleIn(v *view) func(dialled, target netip.AddrPort) bool {
	known := map[route]bool{}
	return func(dialled, target netip.AddrPort) bool {
		r := route{netip.AddrPortFrom(dialled.Addr(), 0), target}
		if known[r] {
			return false
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		if _, leaving := v.leaving[r]; leaving || !within(v.rules.Virtual, dialled.Addr()) {
			return false
		}
		if p := v.pools[r.front]; p != nil {
			for _, s := range p.instances {
				known[route{r.front, s.target}] = true
			}
		}
		return !known[r]
	}
}
