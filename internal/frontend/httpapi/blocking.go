package httpapi

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// maxWait is also the default.
const maxWait = 5 * time.Minute

// read returns the state from which to answer a request about a topic. If the
// request names an index, that is once the topic has changed since, or the
// request's wait is over. Parameters that the handler has read are checked first.
func (h *handler) read(r *request, topic state.Topic) (*state.Snapshot, error) {
	index, wait := r.uintParam("index", 64), r.waitParam()
	snapshot, err := h.current(r)
	if err != nil {
		return nil, err
	}
	if h.beyondTheLog(r, index) {
		index = snapshot.IndexOf(topic)
	}
	if snapshot.IndexOf(topic) <= index {
		if err := h.awaitChange(r, topic, index, wait); err != nil {
			return nil, err
		}
		// What held when the request came may hold no longer.
		snapshot, err = h.current(r)
		if err != nil {
			return nil, err
		}
	}
	h.setReadHeaders(r, snapshot.IndexOf(topic))
	return snapshot, nil
}

// watchInJob is read for the part of a job whose ID is in the path. It waits on that job or, while there is
// no such part, on all. One that the caller may not know of is missing.
func watchInJob[T any](
	h *handler, r *request, noun string, all state.Topic, find func(*state.Snapshot, string) *T, jobOf func(*T) state.JobKey,
) (*state.Snapshot, *T, error) {
	topic := all
	if found := find(h.Server.State().Snapshot(), r.id); found != nil && r.mayActIn(jobOf(found).Namespace) {
		topic = state.JobTopic(jobOf(found))
	}
	snapshot, err := h.read(r, topic)
	if err != nil {
		return nil, nil, err
	}
	found := find(snapshot, r.id)
	if found == nil || !r.mayActIn(jobOf(found).Namespace) {
		return nil, nil, r.missing(noun)
	}
	return snapshot, found, nil
}

// beyondTheLog reports whether the cluster has never reached an index. Such an index is another
// cluster's, or older than a restore, and would hide every change. It follows h.current.
func (h *handler) beyondTheLog(r *request, index uint64) bool {
	ahead := func() bool { return index > h.Server.State().Snapshot().IndexOf(state.LogTopic) }
	return ahead() && (r.needsLeader() || h.Server.Freshen(r.Context()) && ahead())
}

func (h *handler) awaitChange(r *request, topic state.Topic, index uint64, wait time.Duration) error {
	if err := r.enterGateToRead(h.Gates.Waits); err != nil {
		return err
	}
	defer r.leaveGate()
	ctx, dismiss := h.whileAdmitted(r, false, sameRights)
	defer dismiss()
	// The jitter keeps callers that started together from returning together.
	ctx, cancel := context.WithDeadline(ctx, r.arrived.Add(wait+rand.N(wait/16+1)))
	defer cancel()
	if r.needsLeader() {
		ctx, cancel = h.Server.WhileLeading(ctx)
		defer cancel()
	}
	h.Server.State().Wait(ctx, topic, index)
	return nil
}

// current returns the state without waiting for a change, if the caller is admitted in that state.
func (h *handler) current(r *request) (*state.Snapshot, error) {
	consistent := r.needsLeader()
	if r.badParam != nil {
		return nil, r.badParam
	}
	if consistent {
		if err := h.Server.AwaitConsistent(r.Context()); err != nil && r.onlyReads() {
			return nil, errDeposed
		} else if err != nil {
			return nil, err
		}
	}
	h.freshen(r)
	snapshot := h.Server.State().Snapshot()
	if err := h.authorize(r, snapshot); err != nil {
		return nil, err
	}
	r.noteUnknownNamespace(snapshot)
	return snapshot, nil
}

// freshen lets a follower that answers by itself know of a token or an
// allocation that its leader has just made or ended.
func (h *handler) freshen(r *request) {
	if !r.freshened && !r.route.access.isPublic && !r.needsLeader() && !r.takesStale() {
		r.freshened = true
		h.Server.Freshen(r.Context())
	}
}

// mayBlock reports whether the request is a blocking query.
func (r *request) mayBlock() bool {
	return r.onlyReads() && cmp.Or(r.query.Get("index"), "0") != "0"
}

// queryForRestOfWait keeps a query that is put to another leader from starting its wait again.
func (r *request) queryForRestOfWait() string {
	rest := r.waitParam() - time.Since(r.arrived)
	if r.badParam != nil {
		return r.URL.RawQuery
	}
	query := maps.Clone(r.query)
	query.Set("wait", max(rest, time.Millisecond).String())
	return query.Encode()
}

func (r *request) waitParam() time.Duration {
	wait, err := time.ParseDuration(cmp.Or(r.query.Get("wait"), "0"))
	if err != nil || wait < 0 {
		r.refuseParam("wait", "a duration such as 30s")
	}
	return min(cmp.Or(wait, maxWait), maxWait)
}

func (h *handler) setReadHeaders(r *request, index uint64) {
	setIndex(r.w, index)
	r.w.Header().Set(api.HeaderKnownLeader, strconv.FormatBool(h.Server.Leader() != ""))
	r.w.Header().Set(api.HeaderLastContact, strconv.FormatInt(h.Server.LastContact().Milliseconds(), 10))
}

func setIndex(w http.ResponseWriter, index uint64) {
	w.Header().Set(api.HeaderIndex, strconv.FormatUint(index, 10))
}
