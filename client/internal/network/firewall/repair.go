package firewall

import (
	"context"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

const (
	// checkInterval is for what sends no events, such as legacy iptables, and for events that were lost.
	checkInterval = 1500 * time.Millisecond
	// checkPause bounds the work while others keep changing their rules.
	checkPause = 200 * time.Millisecond
)

// Run repairs the rules until ctx ends. They then stay, as tasks do.
func (f *Firewall) Run(ctx context.Context) {
	changed := make(chan struct{}, 1)
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() {
		if err := watch(ctx, func() { notify.Send(f.due) }); err != nil {
			f.log.Debug("cannot follow nftables events; checking the rules at intervals", "error", err)
		}
	})
	// iptables may wait for a lock, which must not delay the table's repair.
	loops.Go(func() { repeat(ctx, changed, func(signalled bool) { f.checkHost(ctx, signalled) }) })
	repeat(ctx, f.due, func(bool) {
		if f.checkTable() {
			notify.Send(changed)
		}
		f.checkGuard()
		f.checkInsides()
	})
}

// Repaired has a signal after rules were found missing, as those of CNI plugins may then be too.
func (f *Firewall) Repaired() <-chan struct{} { return f.repaired }

// repeat calls check at once, on each signal, and at intervals.
func repeat(ctx context.Context, signals <-chan struct{}, check func(signalled bool)) {
	for signalled := true; ctx.Err() == nil; {
		check(signalled)
		due := time.After(checkInterval)
		retry.Sleep(ctx, checkPause)
		select {
		case <-ctx.Done():
		case <-signals:
			signalled = true
		case <-due:
			signalled = false
		}
	}
}

// checkTable repairs the table, and reports whether others have changed any nftables rules since the last call.
func (f *Firewall) checkTable() (changed bool) {
	defer f.forgetFlowsSoon()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.active {
		return false
	}
	f.resuming = false
	changed, damaged := f.inspect()
	if damaged {
		f.log.Warn("the firewall's table was changed by something else; restoring it", "table", f.table.name)
		notify.Send(f.repaired)
	}
	known := f.failure != nil
	if err := f.write(); err != nil && !known {
		f.log.Error("cannot restore the firewall; will try again", "error", err)
	}
	return changed
}

// checkHost repairs what Berth has in the host's other firewalls.
func (f *Firewall) checkHost(ctx context.Context, changed bool) {
	f.mu.Lock()
	written := f.written
	f.mu.Unlock()
	// The rules of earlier releases must stay until the table does their work.
	if written == nil {
		return
	}
	repaired, unmapped := f.host.check(ctx, *written, changed)
	if repaired {
		notify.Send(f.repaired)
	}
	f.flows.notePorts(unmapped)
	f.forgetFlowsSoon()
}
