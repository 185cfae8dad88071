package uplink

import (
	"context"
	"strings"
	"time"
	"unicode"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

const (
	// patience outlasts an election, which is no cause for a warning.
	patience   = 3 * time.Second
	warnPeriod = time.Minute
)

// retrier paces a failing loop, and logs without flooding.
type retrier struct {
	log  hclog.Logger
	goal string

	backoff         retry.Backoff
	since, warnedAt time.Time
	warned          map[string]bool // the causes logged since warnedAt
}

// failed returns when it is time to try again.
func (r *retrier) failed(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	if r.since.IsZero() {
		r.since = time.Now()
	}
	kind := errkind.KindOf(err)
	passing := (kind == errkind.Unavailable || kind == errkind.NotFound) && time.Since(r.since) < patience
	level := hclog.Debug
	if !passing && r.isNews(err) {
		level = hclog.Warn
	}
	r.log.Log(level, "cannot "+r.goal+"; trying again", "error", err)
	r.backoff.Wait(ctx)
}

// isNews lets each cause through once in warnPeriod, whatever addresses and ports it names.
func (r *retrier) isNews(err error) bool {
	if time.Since(r.warnedAt) > warnPeriod {
		r.warnedAt, r.warned = time.Now(), map[string]bool{}
	}
	cause := strings.Join(strings.FieldsFunc(err.Error(), unicode.IsDigit), "")
	news := !r.warned[cause]
	r.warned[cause] = true
	return news
}

func (r *retrier) succeeded() {
	if !r.warnedAt.IsZero() {
		r.log.Info("able to " + r.goal + " again")
	}
	r.since, r.warnedAt = time.Time{}, time.Time{}
	r.backoff.Reset()
}
