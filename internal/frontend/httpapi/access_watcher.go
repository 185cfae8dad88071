package httpapi

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/keyring"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// recheckInterval bounds how long a request goes on after its caller's rights have ended.
const recheckInterval = 500 * time.Millisecond

// briefRead is how long a read of a node may last through a server that is cut off. An outage must not hide the logs.
const briefRead = 5 * time.Second

// cutOff reports whether the server's copy of the tokens is too old to keep a stream open on.
func (h *handler) cutOff() bool {
	return h.Server.LastContact() > cmp.Or(h.MaxSilentLeader, time.Minute)
}

// checkInTouch refuses to act on a node, or to run a command there, for a token that may have been deleted long ago.
func (h *handler) checkInTouch(r *request) error {
	reads := (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.Header.Get("Upgrade") == ""
	if reads || !h.ACLEnabled || !h.cutOff() {
		return nil
	}
	return errkind.New(errkind.Unavailable,
		"this server is out of touch with the cluster's leader, and cannot tell whether the token still holds: "+
			"ask another, or restore the quorum")
}

// accessWatcher ends the requests that outlast their callers' rights. One goroutine
// does that for all, and runs only while there are any.
type accessWatcher struct {
	mu       sync.Mutex
	requests map[*watchedRequest]struct{}
	running  bool
}

// watchedRequest is a request that lasts. Only the watcher's goroutine uses its fields.
type watchedRequest struct {
	// request is a copy, in which the caller is as last admitted.
	request request
	// stillAllowed asks what the route's rule cannot. It is given the caller before the change.
	stillAllowed func(now *request, before caller) bool
	end          context.CancelFunc
	// streamsAt is when it counts as a stream. That is never for a query, which its wait bounds.
	streamsAt time.Time
}

// whileAdmitted returns a context that ends once the caller would be refused, or stillAllowed is false.
// That of a stream also ends once the server is cut off.
func (h *handler) whileAdmitted(
	r *request, isStream bool, stillAllowed func(now *request, before caller) bool,
) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(r.Context())
	if !h.ACLEnabled || h.Server == nil || r.route.access.isPublic {
		return ctx, cancel
	}
	copied := request{Request: r.Request, query: maps.Clone(r.query), id: r.id, route: r.route, caller: r.caller}
	w := &watchedRequest{request: copied, stillAllowed: stillAllowed, end: cancel}
	if isStream {
		w.streamsAt = time.Now().Add(briefRead)
	}
	h.watcher.mu.Lock()
	defer h.watcher.mu.Unlock()
	if !h.watcher.running {
		h.watcher.requests = map[*watchedRequest]struct{}{}
		h.watcher.running = true
		go h.recheckLoop()
	}
	h.watcher.requests[w] = struct{}{}
	return ctx, func() {
		cancel()
		h.watcher.mu.Lock()
		defer h.watcher.mu.Unlock()
		delete(h.watcher.requests, w)
	}
}

func (h *handler) recheckLoop() {
	for running := true; running; {
		time.Sleep(recheckInterval)
		h.watcher.mu.Lock()
		requests := slices.Collect(maps.Keys(h.watcher.requests))
		running = len(requests) > 0
		h.watcher.running = running
		h.watcher.mu.Unlock()
		snapshot := h.Server.State().Snapshot()
		now := time.Now()
		cutOff := h.cutOff()
		for _, w := range requests {
			if cutOff && !w.streamsAt.IsZero() && now.After(w.streamsAt) {
				w.end()
			} else if before := w.request.caller; before.mayHaveLapsed(snapshot, now) &&
				(h.authorize(&w.request, snapshot) != nil || !w.stillAllowed(&w.request, before)) {
				w.end()
			}
		}
	}
}

// rightsIndex rises with each change to tokens, policies or the keys that verify identities.
func rightsIndex(snapshot *state.Snapshot) uint64 {
	return max(snapshot.IndexOf(state.ACLTopic), snapshot.IndexOf(state.KeysTopic))
}

// mayHaveLapsed spares thousands of idle queries the checking of a signature at every recheck.
func (c caller) mayHaveLapsed(snapshot *state.Snapshot, now time.Time) bool {
	return c.checkedAt != rightsIndex(snapshot) || !c.expires.IsZero() && !now.Before(c.expires) ||
		c.allocID != "" && !keyring.Lives(snapshot.Alloc(c.allocID))
}

// sameRights is for a query, which may end early and be asked again.
func sameRights(now *request, before caller) bool {
	return now.grants.Management() == before.grants.Management() && slices.Equal(now.rules, before.rules)
}
