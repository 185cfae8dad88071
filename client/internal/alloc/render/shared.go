package render

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/spec/template"
)

// A watch asks queryBurst times without pause, and then once in queryGap, so that a busy cluster is not asked all the time.
const (
	queryGap   = 200 * time.Millisecond
	queryBurst = 5
)

// Shared is what the templates of a node's tasks have in common. Of the tasks that wait for the same
// change, one asks. The others get its answer if the servers say, after that answer, that they may read it too.
type Shared struct {
	http *http.Client
	memo template.Memo

	mu      sync.Mutex
	flights map[flightKey]*flight
}

// NewShared takes the way to a server's HTTP API.
func NewShared(dial func(context.Context) (net.Conn, error)) *Shared {
	return newShared(&http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		MaxIdleConnsPerHost: 16, IdleConnTimeout: 10 * time.Second, DisableCompression: true,
	})
}

func newShared(transport http.RoundTripper) *Shared {
	return &Shared{http: &http.Client{Transport: transport}, flights: map[flightKey]*flight{}}
}

// flightKey is the same for the queries that have the same answer for all who may ask them.
type flightKey struct {
	query               template.Query
	namespace, workload string // of the task
}

func (a API) keyOf(query template.Query) flightKey {
	query.Namespace = cmp.Or(query.Namespace, a.Namespace)
	key := flightKey{query: query, namespace: a.Namespace}
	isOneThing := strings.HasPrefix(query.Path, "service/") || strings.HasPrefix(query.Path, "var/")
	if !isOneThing || strings.Contains(query.Path, "..") { // a list leaves out what its caller may not see
		key.workload = a.Workload
	}
	return key
}

// flight is a blocking query under way.
type flight struct {
	cursor // of the task that asks
	riders map[*rider]struct{}

	// The rest is set once done is closed.
	done      chan struct{}
	reply     reply
	abandoned bool // the task that asked has stopped watching
}

// rider is a task that waits for another's query.
type rider struct {
	token    string
	admitted bool
}

// cursor is how far a watch has come. The tasks that share a query share its pace too, whichever asks next.
type cursor struct {
	index uint64
	body  []byte // the answer at that index
	pace  *rate.Limiter
}

func newCursor() cursor { return cursor{pace: rate.NewLimiter(rate.Every(queryGap), queryBurst)} }

// next returns the first answer after a cursor, and moves that. A task reads its first answer
// itself, so that it never starts with data from before its start.
func (a API) next(ctx context.Context, query template.Query, at *cursor) ([]byte, error) {
	var got reply
	var err error
	if at.index == 0 {
		got, err = a.get(ctx, query, 0)
	} else {
		got, err = a.awaitChange(ctx, query, at)
	}
	at.index, at.body = got.index, got.body
	return got.body, err
}

func (a API) awaitChange(ctx context.Context, query template.Query, at *cursor) (reply, error) {
	key := a.keyOf(query)
	for {
		token, err := a.token(ctx, "")
		if err != nil {
			return reply{}, err
		}
		own := &rider{token: token}
		f, asks := a.Shared.board(key, *at, own)
		if asks {
			return a.fly(ctx, key, f)
		}
		if f == nil {
			return a.get(ctx, query, 0)
		}
		// A flight that began before a change which the rider has seen is about to end, unless
		// that was undone before the servers looked. It then sleeps on, and tells the rider nothing.
		var overdue <-chan time.Time
		if f.index < at.index && !bytes.Equal(f.body, at.body) {
			overdue = time.After(pollGap)
		}
		select {
		case <-f.done:
		case <-overdue:
			a.Shared.leave(f, own)
			return a.get(ctx, query, 0)
		case <-ctx.Done():
			a.Shared.leave(f, own)
			return reply{}, ctx.Err()
		}
		at.pace = f.pace
		switch {
		case f.abandoned:
		case own.admitted && f.reply.index >= at.index:
			return f.reply, nil
		default: // its own query tells the task what is wrong, if anything
			return a.get(ctx, query, 0)
		}
	}
}

// board joins or starts a flight. It returns nil if the flight waits for a change beyond one that the rider has yet to see.
func (s *Shared) board(key flightKey, at cursor, own *rider) (f *flight, asks bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f = s.flights[key]
	switch {
	case f == nil:
		f = &flight{cursor: at, riders: map[*rider]struct{}{}, done: make(chan struct{})}
		s.flights[key] = f
		return f, true
	case f.index > at.index:
		return nil, false
	}
	f.riders[own] = struct{}{}
	return f, false
}

func (s *Shared) leave(f *flight, own *rider) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(f.riders, own)
}

// fly asks for all of a flight's riders.
func (a API) fly(ctx context.Context, key flightKey, f *flight) (got reply, err error) {
	defer func() {
		f.reply = got
		f.abandoned = ctx.Err() != nil
		close(f.done)
	}()
	retry.Sleep(ctx, f.pace.Reserve().Delay())
	got, err = a.get(ctx, key.query, f.index)
	a.Shared.mu.Lock()
	delete(a.Shared.flights, key)
	riders := slices.Collect(maps.Keys(f.riders))
	a.Shared.mu.Unlock()
	if err != nil {
		return got, err
	}
	for some := range slices.Chunk(riders, api.MaxOtherTasks) {
		var tokens []string
		for _, r := range some {
			tokens = append(tokens, r.token)
		}
		for i, admitted := range a.admitted(ctx, key.query, tokens) {
			some[i].admitted = admitted
		}
	}
	return got, nil
}
