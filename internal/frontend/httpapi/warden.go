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
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// roundPause bounds how long a request goes on after its caller's rights have ended.
const roundPause = 500 * time.Millisecond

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
	return errkind.New(errkind.Unavailable, "this server is out of touch with the cluster's leader, and cannot tell whether the token still holds: ask another, or restore the quorum")
}

// warden ends the requests that outlast their callers' rights. One goroutine
// does that for all, and runs only while there are any.
type warden struct {
	mu      sync.Mutex
	wards   map[*ward]struct{}
	running bool
}

// ward is a request that lasts. Only the warden's goroutine uses its fields.
type ward struct {
	// request is a copy, in which the caller is as last admitted.
	request request
	// goesOn asks what the route's rule cannot. It is given the caller before the change.
	goesOn func(now *request, before caller) bool
	end    context.CancelFunc
	// streamsAt is when it counts as a stream. That is never for a query, which its wait bounds.
	streamsAt time.Time
}

// whileAdmitted returns a context that ends once the caller would be refused, or goesOn is false.
// That of a stream also ends once the server is cut off.
func (h *handler) whileAdmitted(r *request, isStream bool, goesOn func(now *request, before caller) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(r.Context())
	if !h.ACLEnabled || h.Server == nil || r.route.access.isPublic {
		return ctx, cancel
	}
	w := &ward{request: request{Request: r.Request, query: maps.Clone(r.query), id: r.id, route: r.route, caller: r.caller}, goesOn: goesOn, end: cancel}
	if isStream {
		w.streamsAt = time.Now().Add(briefRead)
	}
	h.warden.mu.Lock()
	defer h.warden.mu.Unlock()
	if !h.warden.running {
		h.warden.wards, h.warden.running = map[*ward]struct{}{}, true
		go h.makeRounds()
	}
	h.warden.wards[w] = struct{}{}
	return ctx, func() {
		cancel()
		h.warden.mu.Lock()
		defer h.warden.mu.Unlock()
		delete(h.warden.wards, w)
	}
}

func (h *handler) makeRounds() {
	for running := true; running; {
		time.Sleep(roundPause)
		h.warden.mu.Lock()
		wards := slices.Collect(maps.Keys(h.warden.wards))
		running = len(wards) > 0
		h.warden.running = running
		h.warden.mu.Unlock()
		snapshot, now, cutOff := h.Server.State().Snapshot(), time.Now(), h.cutOff()
		for _, w := range wards {
			if cutOff && !w.streamsAt.IsZero() && now.After(w.streamsAt) {
				w.end()
			} else if before := w.request.caller; before.mayHaveLapsed(snapshot, now) &&
				(h.authorize(&w.request, snapshot) != nil || !w.goesOn(&w.request, before)) {
				w.end()
			}
		}
	}
}

// rightsIndex rises with each change to tokens, policies or the keys that verify identities.
func rightsIndex(snapshot *state.Snapshot) uint64 {
	return max(snapshot.IndexOf(state.ACLTopic), snapshot.IndexOf(state.KeysTopic))
}

// mayHaveLapsed spares thousands of idle queries the checking of a signature in every round.
func (c caller) mayHaveLapsed(snapshot *state.Snapshot, now time.Time) bool {
	return c.checkedAt != rightsIndex(snapshot) || !c.expires.IsZero() && !now.Before(c.expires) ||
		c.allocID != "" && !server.Lives(snapshot.Alloc(c.allocID))
}

// sameRights is for a query, which may end early and be asked again.
func sameRights(now *request, before caller) bool {
	return now.grants.Management() == before.grants.Management() && slices.Equal(now.rules, before.rules)
}
