package httpapi

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
)

func TestAnEventIsEncodedOnceAndNotKeptForever(t *testing.T) {
	var cache eventCache
	leave := cache.join()
	events, encoded := make([]state.Event, 100), 0
	for i := range events {
		for range 5 {
			_, err := cache.get(&events[i], func() ([]byte, error) {
				encoded++
				return make([]byte, eventCacheBytes/8), nil
			})
			must.NoError(t, err)
		}
	}
	must.Eq(t, len(events), encoded)
	must.LessEq(t, 18, len(cache.recent)+len(cache.older))
	leave()
	must.Zero(t, len(cache.recent)+len(cache.older))
}
