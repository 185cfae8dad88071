package feed

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

func TestASilentListenerIsWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &listener{wake: make(chan struct{}, 1)}
		wait := func(index uint64) time.Duration {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			began := time.Now()
			l.want(index)
			l.await(ctx, index)
			return time.Since(began)
		}
		time.AfterFunc(time.Second, func() { l.confirm(4) })
		time.AfterFunc(2*time.Second, func() { l.confirm(5) })
		must.Eq(t, 2*time.Second, wait(5))
		must.False(t, l.owes(6))

		must.Eq(t, time.Minute, wait(6))
		must.True(t, l.owes(6))
		must.False(t, l.owes(5), must.Sprint("it has not been sent the change yet"))
		must.Eq(t, 0, wait(7))

		l.confirm(7)
		time.AfterFunc(time.Second, func() { l.confirm(gone) })
		must.Eq(t, time.Second, wait(8))
	})
}
