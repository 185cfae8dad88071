package retry

import (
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

// Log reports the failures of a loop without flooding the log.
type Log struct {
	Logger hclog.Logger
	// Goal completes "cannot ..." and "able to ... again".
	Goal string

	since, warnedAt time.Time
	warned          map[string]bool // the causes logged since warnedAt
}

// Failed logs err, as a warning if its cause is new and is not one that passes by itself.
func (l *Log) Failed(err error) {
	if l.since.IsZero() {
		l.since = time.Now()
	}
	kind := errkind.KindOf(err)
	passing := (kind == errkind.Unavailable || kind == errkind.NotFound) && time.Since(l.since) < quietPeriod
	level := hclog.Debug
	if !passing && l.isNew(err) {
		level = hclog.Warn
	}
	l.Logger.Log(level, "cannot "+l.Goal+"; trying again", "error", err)
}

// isNew lets each cause through once in warnPeriod, whatever addresses and ports it names.
func (l *Log) isNew(err error) bool {
	if time.Since(l.warnedAt) > warnPeriod {
		l.warnedAt, l.warned = time.Now(), map[string]bool{}
	}
	cause := strings.Join(strings.FieldsFunc(err.Error(), unicode.IsDigit), "")
	seen := l.warned[cause]
	l.warned[cause] = true
	return !seen
}

// Succeeded logs the recovery, if there was a warning.
func (l *Log) Succeeded() {
	if !l.warnedAt.IsZero() {
		l.Logger.Info("able to " + l.Goal + " again")
	}
	l.since, l.warnedAt = time.Time{}, time.Time{}
}
