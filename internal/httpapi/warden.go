package httpapi

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// roundPause bounds how long a request goes on after its caller's rights have ended.
const roundPause = 500 * time.Millisecond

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
}

// whileAdmitted returns a context that ends once the caller would be refused, or goesOn is false.
func (h *handler) whileAdmitted(r *request, goesOn func(now *request, before caller) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(r.Context())
	if !h.ACLEnabled || h.Server == nil || r.route.access.isPublic {
		return ctx, cancel
	}
	w := &ward{request: request{Request: r.Request, query: maps.Clone(r.query), id: r.id, route: r.route, caller: r.caller}, goesOn: goesOn, end: cancel}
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
		snapshot, now := h.Server.State().Snapshot(), time.Now()
		for _, w := range wards {
			if before := w.request.caller; before.mayHaveLapsed(snapshot, now) &&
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
