package httpapi

import (
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
)

const (
	// headerMinIndex carries a client agent's relayedIndex, since its next request may reach another server.
	headerMinIndex = "X-Berth-Min-Index"
	// electionLimit is how long after its last word from a leader a server still expects another.
	electionLimit = 5 * time.Second
)

// relayedIndex is the highest index among the answers that an agent has passed on.
// A follower learns of a commit after its leader, so its own state may lack what they showed.
type relayedIndex struct{ atomic.Uint64 }

func (x *relayedIndex) note(answer http.Header) {
	index := indexIn(answer, api.HeaderIndex)
	for known := x.Load(); index > known && !x.CompareAndSwap(known, index); {
		known = x.Load()
	}
}

func indexIn(header http.Header, name string) uint64 {
	index, _ := strconv.ParseUint(header.Get(name), 10, 64) // 0 for none
	return index
}

// answerFromOwnState answers a request that needs no leader, from a state that has
// all that the agent has shown. A server that cannot catch up asks the leader after
// all. Only without one does it answer with less.
func (h *handler) answerFromOwnState(r *request) error {
	if h.catchUp(r) || r.route.reach == anyServer || h.Server.LastContact() > electionLimit {
		return h.answer(r)
	}
	stale := r.query.Get("stale")
	r.setParam("stale", "false")
	err := h.answerAsLeader(r)
	if errkind.KindOf(err) != errkind.Unavailable {
		return err
	}
	r.setParam("stale", stale)
	return h.answer(r)
}

// catchUp reports whether the server's state is recent enough for a request.
func (h *handler) catchUp(r *request) bool {
	if r.route.reach == anyAgent || slices.Contains(vitalPatterns, r.route.pattern) {
		return true
	}
	shown := max(h.relayed.Load(), indexIn(r.Header, headerMinIndex))
	reached := func() bool { return h.Server.State().Snapshot().Index() >= shown }
	if reached() {
		return true
	}
	r.freshened = true
	return h.Server.Freshen(r.Context()) || reached()
}
