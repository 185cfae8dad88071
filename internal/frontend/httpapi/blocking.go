package httpapi

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"net/http"
	"reflect"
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
	return h.readShown(r, topic, nil)
}

// shown returns what an answer shows of a state, for comparing with another. It returns nil if that is too much to compare.
type shown func(*state.Snapshot) any

// maxCompared bounds the rows that a waiting list reads at each change to its topic.
const maxCompared = 256

// rowsOf is what a list shows, if its entries follow from their rows alone.
func rowsOf[T any](from func(*state.Snapshot) source[T]) shown {
	return func(snapshot *state.Snapshot) any {
		var rows []T
		for row := range from(snapshot).items(state.Cursor{}) {
			if len(rows) == maxCompared {
				return nil
			}
			rows = append(rows, row)
		}
		return rows
	}
}

// readList is read for a list whose entries follow from their rows alone.
func readList[T any](
	h *handler, r *request, topic state.Topic, from func(*state.Snapshot) source[T],
) (*state.Snapshot, source[T], error) {
	snapshot, err := h.readShown(r, topic, rowsOf(from))
	if err != nil {
		return nil, source[T]{}, err
	}
	return snapshot, from(snapshot), nil
}

// replyShown answers with one value, and blocks until that changes.
func (h *handler) replyShown(r *request, topic state.Topic, show func(*state.Snapshot) (any, error)) error {
	snapshot, err := h.readShown(r, topic, func(snapshot *state.Snapshot) any {
		value, err := show(snapshot)
		return [...]any{value, err != nil}
	})
	if err != nil {
		return err
	}
	value, err := show(snapshot)
	if err != nil {
		return err
	}
	return r.reply(value)
}

// readShown is read for an answer that shows only a part of its topic. It sleeps through changes to the rest.
func (h *handler) readShown(r *request, topic state.Topic, part shown) (*state.Snapshot, error) {
	index, wait := r.uintParam("index", 64), r.waitParam()
	if r.boolParam("any_change", false) {
		part = nil
	}
	snapshot, err := h.current(r)
	if err != nil {
		return nil, err
	}
	if h.beyondTheLog(r, index) {
		index = snapshot.IndexOf(topic)
	}
	if snapshot.IndexOf(topic) <= index {
		if err := h.awaitChange(r, topic, index, wait, changeIn(snapshot, topic, index, part)); err != nil {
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

// changeIn returns a test for a state whose part differs from what a caller at an index has.
func changeIn(known *state.Snapshot, topic state.Topic, index uint64, part shown) func(*state.Snapshot) bool {
	var before any
	if part != nil && known.IndexOf(topic) == index { // or the caller may know a later state than this server
		before = part(known)
	}
	// Rows that have not changed are the same pointers, at which DeepEqual stops.
	return func(now *state.Snapshot) bool { return before == nil || !reflect.DeepEqual(before, part(now)) }
}

// watchInJob is read for the part of a job whose ID is in the path. It waits on that job or, while there is
// no such part, on all. One that the caller may not know of is missing. Without part, any change to the job ends the wait.
func watchInJob[T any](
	h *handler, r *request, noun string, all state.Topic, find func(*state.Snapshot, string) *T, jobOf func(*T) state.JobKey,
	part func(*state.Snapshot, *T) any,
) (*state.Snapshot, *T, error) {
	topic := all
	if found := find(h.Server.State().Snapshot(), r.id); found != nil && r.mayActIn(jobOf(found).Namespace) {
		topic = state.JobTopic(jobOf(found))
	}
	snapshot, err := h.readShown(r, topic, func(snapshot *state.Snapshot) any {
		found := find(snapshot, r.id)
		switch {
		case found == nil || !r.mayActIn(jobOf(found).Namespace):
			return "missing"
		case part == nil:
			return nil
		}
		return part(snapshot, found)
	})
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

func (h *handler) awaitChange(r *request, topic state.Topic, index uint64, wait time.Duration, matters func(*state.Snapshot) bool) error {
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
	for {
		snapshot := h.Server.State().Wait(ctx, topic, index)
		if ctx.Err() != nil || matters(snapshot) {
			return nil
		}
		index = snapshot.IndexOf(topic)
	}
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
