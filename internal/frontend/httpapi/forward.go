package httpapi

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/server/leadership"
)

const (
	// headerForwarded marks a request that a server has sent to its leader. It goes no further.
	headerForwarded = "X-Berth-Forwarded"

	maxAttempts  = 40
	attemptPause = 100 * time.Millisecond
	// maxReplaySize bounds the body that is kept for a second attempt. A larger one gets only the first.
	maxReplaySize = 1 << 20
)

var (
	// errDeposed ends a request on a server that found, before it did anything, that it does not lead.
	errDeposed = errkind.New(errkind.Unavailable, "the cluster's leader changed: try again")
	errInDoubt = errkind.New(errkind.Unavailable,
		"the connection to the server ended before its answer: the change may or may not have been made")
)

// needsLeader reports whether only the leader may answer.
func (r *request) needsLeader() bool {
	if r.route.reach != leader && r.route.reach != leaderRead {
		return false
	}
	return !r.takesStale()
}

func (r *request) takesStale() bool {
	return r.onlyReads() && r.boolParam("stale", r.query.Has("stale"))
}

// onlyReads reports whether the request is safe to repeat.
func (r *request) onlyReads() bool { return r.route.method == get || r.route.reach == leaderRead }

// answerAsLeader has whichever server leads answer, through changes of leader.
func (h *handler) answerAsLeader(r *request) error {
	rewind, err := h.keepBody(r)
	if err != nil {
		return err
	}
	urgency := leadership.Prompt
	if r.mayBlock() {
		urgency = leadership.Waiting
	}
	lastLeader := ""
	for attempt := 1; ; attempt++ {
		// A waiting call outlives many leaders, so it has its attempts for each.
		if leader := h.Server.Leader(); urgency == leadership.Resumed && leader != "" && leader != lastLeader {
			lastLeader = leader
			attempt = 1
		}
		err := h.tryLeader(r, urgency)
		if !errors.Is(err, errDeposed) {
			return err
		}
		if r.Header.Get(headerForwarded) != "" {
			writeError(r.w, http.StatusMisdirectedRequest, err.Error())
			return nil
		}
		if attempt == maxAttempts || !rewind() {
			return err
		}
		if urgency == leadership.Waiting {
			urgency = leadership.Resumed
		}
		if !retry.Sleep(r.Context(), attemptPause) {
			return err
		}
	}
}

func (h *handler) tryLeader(r *request, urgency leadership.Urgency) error {
	if r.Header.Get(headerForwarded) != "" {
		return h.answerForwarded(r)
	}
	// Dialling first tells a request that was never sent from one that may have been.
	conn, leads, err := h.Server.ReachLeader(r.Context(), urgency)
	switch {
	case err != nil && h.Server.Leader() == "":
		return err
	case err != nil:
		return unreachable("the leader", err)
	case leads:
		return h.answer(r)
	}
	err = h.relay(r, conn, func(out *http.Request) {
		out.Header.Set(headerForwarded, cmp.Or(h.Name, "server"))
		if urgency == leadership.Resumed {
			out.URL.RawQuery = r.queryForRestOfWait()
		}
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errDeposed), r.onlyReads():
		return errDeposed
	}
	return errInDoubt
}

func (h *handler) answerForwarded(r *request) error {
	leads, err := h.Server.Leads(r.Context())
	switch {
	case err != nil:
		return err
	case !leads:
		return errDeposed
	}
	return h.answer(r)
}

// keepBody returns a function that readies the request for another attempt, if that can be done.
func (h *handler) keepBody(r *request) (rewind func() bool, err error) {
	if r.ContentLength == 0 {
		return func() bool { return true }, nil
	}
	// A caller who may well be refused gets none of the room for large bodies. The leader still decides.
	if r.ContentLength < 0 || r.ContentLength > maxReplaySize ||
		r.ContentLength > smallBody && h.authorize(r, h.Server.State().Snapshot()) != nil {
		return func() bool { return false }, nil
	}
	body, err := r.readBody()
	rewind = func() bool {
		r.Request = r.WithContext(r.Context()) // a copy: the last attempt may still hold the old one
		r.Body = io.NopCloser(bytes.NewReader(body))
		return true
	}
	rewind()
	return rewind, err
}
