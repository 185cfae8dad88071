package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// collectPeriod is how soon a disk that is filling up is noticed.
	collectPeriod = 2 * time.Second
	// removalPause is how long a removal that failed is left alone.
	removalPause = 5 * time.Minute

	// The pause between two reviews grows with the list that they send, and while they change nothing.
	pausePerAlloc = 5 * time.Millisecond
	maxIdlePause  = time.Minute

	// A disk is short of space below both of these, and of inodes below the first and spareInodes.
	sparePercent = 5
	spareBytes   = 2 << 30
	spareInodes  = 100_000
)

// A Reviewer asks the servers which of some ended allocations they still list, and who wants their data.
type Reviewer func(ctx context.Context, ids []string) (map[string]structs.DataClaim, error)

// worth orders ended allocations by what is lost with their directories.
type worth uint8

const (
	forgotten worth = iota
	logsOfSuccess
	logsOfFailure
	batchData
	keptData // is never removed
)

var losses = [...]string{
	forgotten:     "files that the servers no longer list",
	logsOfSuccess: "the logs of an allocation that did not fail",
	logsOfFailure: "the logs of a failure",
	batchData:     "the data of batch work that has finished or is stopped",
}

type candidate struct {
	id string
	runner.Remains
	worth      worth
	copied     bool // its data is safe on another node
	unrecorded bool
}

// appraise takes the servers' answer. Without one, all that could be wanted is taken to be.
func (c *candidate) appraise(listed map[string]structs.DataClaim, answered bool) {
	claim, isListed := listed[c.id]
	c.copied = claim == structs.DataCopied
	switch {
	case answered && !isListed:
		c.worth = forgotten
	case claim == structs.DataSpare && !c.Service:
		c.worth = batchData
	case claim >= structs.DataSpare || !answered && c.KeepsData:
		c.worth = keptData
	case c.Failed:
		c.worth = logsOfFailure
	default:
		c.worth = logsOfSuccess
	}
}

type collector struct {
	*Fleet
	review   Reviewer
	failedAt map[string]time.Time

	// These are as the last pass left them.
	at        time.Time
	idlePause time.Duration
	count     int
	short     bool
	// waiting is set if a later review could let something go.
	waiting bool
}

// Collect removes ended allocations until ctx ends. Beyond the newest f.keep, it removes
// those that the servers no longer list. While the disk is short it goes on to the others,
// the least valuable first, since the scheduler counts their space as free.
func (f *Fleet) Collect(ctx context.Context, review Reviewer) {
	c := collector{Fleet: f, review: review, failedAt: map[string]time.Time{}}
	ticker := time.NewTicker(collectPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.settled:
		case <-ticker.C:
			f.expireTombstones()
		}
		f.dropRunners(ctx)
		if c.due() {
			c.pass(ctx)
		}
	}
}

func (c *collector) due() bool {
	c.mu.Lock()
	count := len(c.ended)
	c.mu.Unlock()
	short := c.isShort()
	pause := time.Duration(count) * pausePerAlloc
	if !short {
		pause = max(pause, collectPeriod)
	}
	switch {
	case short != c.short:
		return true
	case count != c.count:
		return time.Since(c.at) >= pause
	}
	return (short || c.waiting) && time.Since(c.at) >= max(pause, c.idlePause)
}

func (c *collector) pass(ctx context.Context) {
	maps.DeleteFunc(c.failedAt, func(_ string, at time.Time) bool { return time.Since(at) > removalPause })
	candidates, total := c.candidates()
	c.short = c.isShort()
	hasData := slices.ContainsFunc(candidates, func(one candidate) bool { return one.KeepsData })
	left := total
	if len(candidates) > 0 && (c.short || hasData || total > c.keep) {
		c.appraiseAll(ctx, candidates)
		c.removeCopiedData(candidates)
		left = c.removeSurplus(ctx, candidates, total)
	}
	c.idlePause = retry.Double(c.idlePause, collectPeriod, maxIdlePause)
	if total != c.count || left != total {
		c.idlePause = 0
	}
	c.at, c.count = time.Now(), left
	c.waiting = hasData || left > c.keep || len(candidates) < total
}

// candidates returns the ended allocations that may be touched, and the number of all.
func (c *collector) candidates() (candidates []candidate, total int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, ended := range c.ended {
		if _, paused := c.failedAt[id]; ended.acknowledged && !paused {
			candidates = append(candidates, candidate{id: id, Remains: ended.Remains, unrecorded: ended.unrecorded})
		}
	}
	return candidates, len(c.ended)
}

// appraiseAll also sorts the candidates, the first to go first.
func (c *collector) appraiseAll(ctx context.Context, candidates []candidate) {
	ids := make([]string, len(candidates))
	for i := range candidates {
		ids[i] = candidates[i].id
	}
	listed, err := c.review(ctx, ids)
	if err != nil {
		c.host.Log.Debug("cannot ask the servers which ended allocations they list", "error", err)
	}
	for i := range candidates {
		candidates[i].appraise(listed, err == nil)
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.worth, b.worth), a.ReleasedAt.Compare(b.ReleasedAt))
	})
}

func (c *collector) removeCopiedData(candidates []candidate) {
	for _, one := range candidates {
		if !one.copied || !one.KeepsData || one.unrecorded {
			continue
		}
		r, err := c.runner(one.id)
		if err == nil {
			err = r.RemoveData()
		}
		if err != nil {
			c.host.Log.Warn("cannot remove data that has been copied to another node", "alloc_id", one.id, "error", err)
			c.failedAt[one.id] = time.Now()
			continue
		}
		c.host.Log.Info("removed data that has been copied to another node", "alloc_id", one.id)
		c.mu.Lock()
		c.ended[one.id].KeepsData = false
		c.mu.Unlock()
	}
}

// removeSurplus returns how many ended allocations are left.
func (c *collector) removeSurplus(ctx context.Context, candidates []candidate, left int) int {
	dropCaches := sync.OnceFunc(func() { c.dropCaches(ctx) })
	for _, one := range candidates {
		if one.worth != forgotten && one.worth != keptData && c.isShort() {
			dropCaches()
		}
		switch {
		case ctx.Err() != nil || one.worth == keptData:
			return left
		case one.worth == forgotten && (left > c.keep || one.unrecorded):
		case c.isShort():
			c.host.Log.Warn("removing an ended allocation's directory, because the disk is nearly full",
				"alloc_id", one.id, "loses", losses[one.worth])
		default:
			return left
		}
		if err := c.remove(ctx, one.id); err != nil {
			c.host.Log.Warn("cannot remove an ended allocation", "alloc_id", one.id, "error", err)
			c.failedAt[one.id] = time.Now()
			continue
		}
		left--
	}
	return left
}

// dropCaches frees what can be fetched again, so that less is lost that cannot.
func (c *collector) dropCaches(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // a driver may hang
	defer cancel()
	for _, d := range c.host.Drivers {
		if caching, ok := d.(driver.Caching); ok {
			caching.DropCache(ctx)
		}
	}
}

func (c *collector) isShort() bool {
	var fs syscall.Statfs_t
	return syscall.Statfs(c.host.AllocDir, &fs) == nil && c.full.reachedBy(&fs)
}

// DiskUsage is the operator's thresholds, in percent. Zero stands for the node's own rule.
type DiskUsage struct{ Space, Inodes float64 }

func (u DiskUsage) reachedBy(fs *syscall.Statfs_t) bool {
	short := func(threshold float64, free, total, enough uint64) bool {
		if threshold > 0 {
			return 100*float64(total-free) > threshold*float64(total)
		}
		return 100*free < sparePercent*total && free < enough
	}
	return short(u.Space, fs.Bavail, fs.Blocks, spareBytes/max(1, uint64(fs.Bsize))) || short(u.Inodes, fs.Ffree, fs.Files, spareInodes)
}
