package planner

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// watchers wait on the leader's store in their own goroutines, as blocking queries and
// event streams do. After an election they go on from their last index, on the new store.
type watchers struct {
	store   *state.Store
	leave   func()
	checked *state.Snapshot

	mu      sync.Mutex
	queries []*query
	stream  stream
}

// query is a blocking query that is asked again as soon as it is answered.
type query struct {
	name  string
	topic state.Topic
	// rows returns pointers to what the answer is made of.
	rows   func(*state.Snapshot) []any
	index  uint64
	answer *state.Snapshot
}

func (q *query) isCurrent(now *state.Snapshot) bool {
	seen, rows := q.rows(q.answer), q.rows(now)
	if q.name == "a job" && !q.answer.Has(feature.CollectionWakesJob) { // at that level it may keep rows that were collected
		seen = slices.DeleteFunc(seen, func(row any) bool { return !slices.Contains(rows, row) })
	}
	return slices.Equal(seen, rows)
}

// stream is what a subscriber has learned from events.
type stream struct {
	index    uint64
	modified map[string]uint64 // the ModifyIndex of each allocation, evaluation and deployment
	err      error
}

func rowsOf[T any](rows iter.Seq[*T]) (all []any) {
	for row := range rows {
		all = append(all, row)
	}
	return all
}

// startWatchers picks a few of the possible queries, since each costs time after every entry.
func (s *simulation) startWatchers() {
	job, node := keyOf(s.someJob()), nodeID("a")
	all := []*query{
		{name: "allocations", topic: state.AllocsTopic, rows: func(s *state.Snapshot) []any { return rowsOf(s.Allocs("")) }},
		{name: "evaluations", topic: state.EvalsTopic, rows: func(s *state.Snapshot) []any { return rowsOf(s.Evals("")) }},
		{name: "nodes", topic: state.NodesTopic, rows: func(s *state.Snapshot) []any { return rowsOf(s.Nodes("")) }},
		{name: "deployments", topic: state.DeploymentsTopic, rows: func(s *state.Snapshot) []any { return rowsOf(s.Deployments("")) }},
		{name: "addresses", topic: state.AddressesTopic, rows: func(s *state.Snapshot) []any { return rowsOf(s.AddressClaims()) }},
		{name: "a service", topic: state.ServiceTopic(job.Namespace, "web"), rows: func(s *state.Snapshot) []any {
			return rowsOf(s.Service(job.Namespace, "web"))
		}},
		{name: "a job", topic: state.JobTopic(job), rows: func(s *state.Snapshot) []any {
			return slices.Concat([]any{s.Job(job)}, rowsOf(s.JobAllocs(job)), rowsOf(s.JobEvals(job)))
		}},
		{name: "a node", topic: state.NodeTopic(node), rows: func(s *state.Snapshot) []any {
			if s.Node(node) == nil {
				return nil
			}
			return append(rowsOf(s.Holders(node)), s.Node(node))
		}},
	}
	s.random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	s.watchers = &watchers{queries: all[:3], stream: stream{modified: map[string]uint64{}}, leave: func() {}}
}

// checkWatchers holds that no watcher has missed a change. All of them are blocked when it is called.
func (s *simulation) checkWatchers() {
	w, now := s.watchers, s.store.Snapshot()
	if w.store != s.store {
		w.follow(s.t.Context(), s.store)
		return
	}
	if w.checked == now {
		return
	}
	w.checked = now
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, q := range w.queries {
		if q.answer != now && !q.isCurrent(now) {
			s.t.Fatalf("the watcher of %s still has the answer of index %d at index %d", q.name, q.answer.Index(), now.Index())
		}
	}
	if w.stream.err != nil {
		s.t.Fatal("the stream of events ended: ", w.stream.err)
	}
	check := func(id string, modified uint64) {
		if seen := w.stream.modified[id]; seen != modified {
			s.t.Fatalf("%s changed at index %d, and its last event is of index %d", id, modified, seen)
		}
	}
	for _, alloc := range s.allocs() {
		check(alloc.ID, alloc.ModifyIndex)
	}
	for eval := range now.Evals("") {
		check(eval.ID, eval.ModifyIndex)
	}
	for d := range now.Deployments("") {
		check(d.ID, d.ModifyIndex)
	}
}

// follow moves the watchers to another store.
func (w *watchers) follow(ctx context.Context, store *state.Store) {
	w.leave()
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, q := range w.queries {
		q.answer = store.Snapshot() // whose rows are copies of those that it has seen
		running.Go(func() { w.ask(ctx, store, q) })
	}
	running.Go(func() { w.subscribe(ctx, store) })
	w.store = store
	w.leave = func() {
		cancel()
		running.Wait()
	}
}

func (w *watchers) ask(ctx context.Context, store *state.Store, q *query) {
	for {
		answer := store.Wait(ctx, q.topic, q.index)
		if ctx.Err() != nil {
			return
		}
		w.mu.Lock()
		q.answer, q.index = answer, answer.IndexOf(q.topic)
		w.mu.Unlock()
	}
}

func (w *watchers) subscribe(ctx context.Context, store *state.Store) {
	subscription := store.Subscribe(w.stream.index+1, func(*state.Event) bool { return true })
	defer subscription.Close()
	for {
		batch, err := subscription.Next(ctx)
		w.mu.Lock()
		w.stream.take(batch, err)
		w.mu.Unlock()
		if batch == nil {
			return
		}
	}
}

func (s *stream) take(batch *state.Batch, err error) {
	s.err = err
	if batch == nil {
		return
	}
	s.index = batch.Index
	for _, event := range batch.Events {
		switch row := event.Row.(type) {
		case *structs.Allocation:
			s.modified[row.ID] = row.ModifyIndex
		case *structs.Evaluation:
			s.modified[row.ID] = row.ModifyIndex
		case *structs.Deployment:
			s.modified[row.ID] = row.ModifyIndex
		}
	}
}
