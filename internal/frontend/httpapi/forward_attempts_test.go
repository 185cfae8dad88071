package httpapi_test

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
)

// A request is tried 40 times. Here two leaders turn it away more often than that, but neither does alone.
func TestABlockingQueryOutlivesMoreLeadersThanItHasAttempts(t *testing.T) {
	t.Parallel()
	members := startServers(t, 3, httpapi.Config{})
	tries := map[string]*atomic.Int64{"one": {}, "two": {}}
	for _, m := range members {
		m.intercept.Store(new(func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			if tries[r.URL.Query().Get("prefix")].Add(1) > 42 {
				next.ServeHTTP(w, r)
				return
			}
			w.WriteHeader(http.StatusMisdirectedRequest)
		}))
	}
	// One of the followers takes over, and the other stays.
	var asking sync.WaitGroup
	for prefix, follower := range map[string]*member{"one": members[1], "two": members[2]} {
		asking.Go(func() {
			response, err := http.Get(follower.url + "/v1/jobs?index=1&wait=1ms&prefix=" + prefix)
			test.NoError(t, err)
			if err == nil {
				response.Body.Close()
				test.Eq(t, http.StatusOK, response.StatusCode)
			}
		})
	}
	eventually(t, func() bool { return tries["one"].Load() > 5 && tries["two"].Load() > 5 })
	must.NoError(t, members[0].Roster.StepDown(t.Context()))
	asking.Wait()
	must.Greater(t, 42, max(tries["one"].Load(), tries["two"].Load()))
}
