package scheduler

import (
	"iter"
	"math/rand/v2"

	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

const (
	// listedInDryRun is how many new replicas a dry run lists one by one, beyond as many as the job has allocations.
	listedInDryRun = 16
	// triesPerCall is how many replicas a dry run tries between two calls of Request.DryRun.
	triesPerCall = 256
)

// Excerpt brings a request's Summary up to date, and copies what a dry run of the same request needs of it. done is false
// if the Effort was not enough. The excerpt is nil if the job's version has yet to begin, or more work waits than the Effort.
func Excerpt(cluster *Cluster, request Request) (excerpt *Summary, done bool) {
	b := newBuilder(cluster, request)
	job := b.contextOf(request, rand.NewChaCha8(request.Seed))
	if b.plan.Deployment != nil {
		return nil, true
	}
	if !b.catchUp(job) {
		return nil, false
	}
	return request.Summary.Excerpt(request.Effort), true
}

// each yields the replicas, with each copy by itself, until a dry run is given up. A copy is valid until the next.
func (b *builder) each(replicas []reconcile.Replica) iter.Seq[*reconcile.Replica] {
	return func(yield func(*reconcile.Replica) bool) {
		for i := range replicas {
			replica := &replicas[i]
			if replica.Copies > 0 {
				replica = new(*replica)
			}
			for n := range replica.Count() {
				if n > 0 {
					replica.Index++
				}
				if b.givenUp() || !yield(replica) {
					return
				}
			}
		}
	}
}

func (b *builder) givenUp() bool {
	if b.dryRun == nil {
		return false
	}
	if b.tried%triesPerCall == 0 && !b.dryRun() {
		return true
	}
	b.tried++
	return false
}

func (b *builder) noteUnplaced(group string, replica *reconcile.Replica) {
	if replica.Copies == 0 || b.firstUnplaced[group] != nil {
		return
	}
	if b.firstUnplaced == nil {
		b.firstUnplaced = map[string]*reconcile.Replica{}
	}
	b.firstUnplaced[group] = new(*replica)
}
