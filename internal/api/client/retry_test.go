package client

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

// busyAgent answers its first requests with a status, and the rest with 200.
type busyAgent struct {
	status, refusals int
	retryAfter       string
	bodies           []string
	times            []time.Time
}

func (a *busyAgent) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	a.bodies, a.times = append(a.bodies, string(body)), append(a.times, time.Now())
	w := httptest.NewRecorder()
	if len(a.bodies) <= a.refusals {
		w.Header().Set("Retry-After", a.retryAfter)
		http.Error(w, "busy", a.status)
	}
	return w.Result(), nil
}

func (a *busyAgent) client() Client {
	return Client{Address: "http://localhost", HTTP: &http.Client{Transport: a}}
}

func TestAnOverloadedAgentIsAskedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := &busyAgent{status: http.StatusTooManyRequests, refusals: 2, retryAfter: "3"}
		must.NoError(t, agent.client().Put(t.Context(), "jobs", nil, "job", nil))
		must.Eq(t, []string{"\"job\"\n", "\"job\"\n", "\"job\"\n"}, agent.bodies)
		must.GreaterEq(t, 3*time.Second, agent.times[1].Sub(agent.times[0]))

		agent = &busyAgent{status: http.StatusTooManyRequests, refusals: 1}
		must.NoError(t, agent.client().RestoreSnapshot(t.Context(), strings.NewReader("archive")))
		must.Eq(t, []string{"archive", "archive"}, agent.bodies)
	})
}

func TestRetriesEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent, start := &busyAgent{status: http.StatusTooManyRequests, refusals: 100}, time.Now()
		must.EqError(t, agent.client().Delete(t.Context(), "job/a", nil, nil), "busy")
		must.Between(t, 6, len(agent.times), 8)
		must.LessEq(t, retryBudget, time.Since(start))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		must.ErrorIs(t, agent.client().Delete(ctx, "job/a", nil, nil), context.DeadlineExceeded)
	})
}

func TestWhatCannotBeRepeatedIsSentOnce(t *testing.T) {
	agent := &busyAgent{status: http.StatusServiceUnavailable, refusals: 1} // the write may have been made
	must.EqError(t, agent.client().Put(t.Context(), "jobs", nil, "job", nil), "busy")

	agent = &busyAgent{status: http.StatusTooManyRequests, refusals: 1}
	pipe := io.MultiReader(strings.NewReader("archive"))
	must.EqError(t, agent.client().RestoreSnapshot(t.Context(), pipe), "busy")
}
