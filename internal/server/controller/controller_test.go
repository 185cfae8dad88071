package controller

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/retry"
)

func TestWhenPassesRun(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		loop               Loop
		wakeAt, due, takes time.Duration
		fails              int
		want               []time.Duration
	}{
		"once":             {want: []time.Duration{0}},
		"period":           {loop: Loop{Period: 4 * s}, want: []time.Duration{0, 4 * s, 8 * s}},
		"due":              {loop: Loop{Period: time.Hour}, due: 6 * s, want: []time.Duration{0, 6 * s}},
		"period before it": {loop: Loop{Period: 7 * s}, due: time.Hour, want: []time.Duration{0, 7 * s}},
		"wake":             {wakeAt: s, want: []time.Duration{0, s}},
		"gap":              {loop: Loop{Gap: 2 * s}, wakeAt: s, want: []time.Duration{0, 2 * s}},
		"slow pass":        {loop: Loop{Gap: s}, wakeAt: s, takes: 2 * s, want: []time.Duration{0, 4 * s}},
		"settle":           {loop: Loop{Settle: 2 * s}, wakeAt: s, want: []time.Duration{0, 3 * s}},
		"backoff":          {loop: Loop{Backoff: retry.Backoff{First: 1}}, fails: 2, want: []time.Duration{0, 1, 3}},
		"wake in backoff":  {loop: Loop{Backoff: retry.Backoff{First: 3 * s}}, fails: 1, wakeAt: s, want: []time.Duration{0, s}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 10*s)
				defer cancel()
				if c.wakeAt > 0 {
					wake := make(chan struct{}, 1)
					c.loop.Wake = wake
					time.AfterFunc(c.wakeAt, func() { wake <- struct{}{} })
				}
				start := time.Now()
				var passes []time.Duration
				c.loop.Run(ctx, func(context.Context) (due time.Time, err error) {
					passes = append(passes, time.Since(start))
					time.Sleep(c.takes)
					if len(passes) <= c.fails {
						err = errors.New("throttled")
					}
					if c.due > 0 {
						due = time.Now().Add(c.due)
					}
					return due, err
				})
				must.Eq(t, c.want, passes)
			})
		})
	}
}
