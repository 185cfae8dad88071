package retry

import (
	"context"
	"strings"
	"time"
	"unicode"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

const (
	// quietPeriod outlasts an election, which is no cause for a warning.
	quietPeriod = 3 * time.Second
	warnPeriod  = time.Minute
)

// Attempts paces a failing loop, and logs its failures without flooding the log.
type Attempts struct {
	Log hclog.Logger
	// Goal completes "cannot ..." and "able to ... again".
	Goal    string
	Backoff Backoff

	since, warnedAt time.Time
	warned          map[string]bool // the causes logged since warnedAt
}

// Failed logs err, as a warning if its cause is new and is not one that passes by itself.
// It returns the delay before the next attempt.
func (a *Attempts) Failed(err error) time.Duration {
	if a.since.IsZero() {
		a.since = time.Now()
	}
	kind := errkind.KindOf(err)
	passing := (kind == errkind.Unavailable || kind == errkind.NotFound) && time.Since(a.since) < quietPeriod
	level := hclog.Debug
	if !passing && a.isNew(err) {
		level = hclog.Warn
	}
	a.Log.Log(level, "cannot "+a.Goal+"; trying again", "error", err)
	return a.Backoff.Next()
}

// Wait is Failed, and then sleeps for the delay. It does neither once ctx has ended.
func (a *Attempts) Wait(ctx context.Context, err error) {
	if ctx.Err() == nil {
		Sleep(ctx, a.Failed(err))
	}
}

// isNew lets each cause through once in warnPeriod, whatever addresses and ports it names.
func (a *Attempts) isNew(err error) bool {
	if time.Since(a.warnedAt) > warnPeriod {
		a.warnedAt, a.warned = time.Now(), map[string]bool{}
	}
	cause := strings.Join(strings.FieldsFunc(err.Error(), unicode.IsDigit), "")
	seen := a.warned[cause]
	a.warned[cause] = true
	return !seen
}

// Succeeded resets the backoff, and logs the recovery if there was a warning.
func (a *Attempts) Succeeded() {
	if !a.warnedAt.IsZero() {
		a.Log.Info("able to " + a.Goal + " again")
	}
	a.since, a.warnedAt = time.Time{}, time.Time{}
	a.Backoff.Reset()
}
