package dns

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestTheCacheSharesCallsAndOutlastsTheServers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		var down atomic.Bool
		lookup := Cached(func(context.Context, string, string) (structs.KnownService, error) {
			if down.Load() {
				time.Sleep(time.Minute)
				return structs.KnownService{}, errors.New("no server")
			}
			time.Sleep(time.Millisecond)
			return structs.KnownService{Instances: []*structs.ServiceRegistration{{Port: int(calls.Add(1))}}}, nil
		})
		port := func() int {
			found, err := lookup(t.Context(), "default", "web")
			test.NoError(t, err)
			return found.Instances[0].Port
		}
		var queries sync.WaitGroup
		for range 10 {
			queries.Go(func() { test.Eq(t, 1, port()) })
		}
		queries.Wait()
		time.Sleep(freshFor)
		must.Eq(t, 2, port())

		down.Store(true)
		time.Sleep(freshFor)
		began := time.Now()
		must.Eq(t, 2, port())
		must.Eq(t, 2, port())
		must.Eq(t, stalePatience, time.Since(began))
		_, err := lookup(t.Context(), "default", "other")
		must.ErrorContains(t, err, "no server")
	})
}

func TestUnknownNamesDisplaceNoService(t *testing.T) {
	c := &cache{source: catalog, entries: map[cacheKey]*entry{}}
	_, err := c.lookup(t.Context(), "default", "web")
	must.NoError(t, err)
	for i := range 2 * maxCached {
		_, err := c.lookup(t.Context(), "default", strconv.Itoa(i))
		must.NoError(t, err)
	}
	must.LessEq(t, maxCached, len(c.entries))
	must.MapContainsKey(t, c.entries, cacheKey{"default", "web"})
}
