package httpapi_test

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
)

// followPools opens a stream of node pools' events, and returns what reads the next one.
func followPools(t *testing.T, through *member, index uint64) (next func() api.Event) {
	query := url.Values{"topic": {"NodePool"}, "index": {fmt.Sprint(index)}, "stale": {""}}
	body, err := apiclient.Client{Address: through.url}.Stream(t.Context(), "event/stream", query)
	must.NoError(t, err)
	t.Cleanup(func() { body.Close() })
	frames := json.NewDecoder(body)
	var frame api.EventFrame
	return func() api.Event {
		for len(frame.Events) == 0 {
			frame = api.EventFrame{}
			must.NoError(t, frames.Decode(&frame))
			must.Eq(t, "", frame.Error)
		}
		event := frame.Events[0]
		frame.Events = frame.Events[1:]
		return event
	}
}

func putPool(t *testing.T, through *member, name string) (index uint64) {
	must.NoError(t, apiclient.Client{Address: through.url}.Put(t.Context(), "node/pool/"+name, nil, struct{}{}, nil))
	return through.State().Snapshot().NodePool(name).ModifyIndex
}

func TestAnIndexBeyondTheLogMeansNow(t *testing.T) {
	t.Parallel()
	servers := startServers(t, 3, httpapi.Config{})
	leader := servers[0]
	for i, through := range servers[:2] {
		next := followPools(t, through, math.MaxUint64)
		putPool(t, leader, fmt.Sprint("pool", i))
		for next().Key != fmt.Sprint("pool", i) { // a follower may have had the last one still to apply
		}

		for _, path := range []string{"vars?", "vars?stale&", "var/v?", "var/v?stale&"} {
			answered := make(chan struct{})
			go func() {
				defer close(answered)
				send(t, http.MethodGet, through.url+"/v1/"+path+"index=999999", "")
			}()
			changes := 0
			eventually(t, func() bool {
				changes++
				send(t, http.MethodPut, leader.url+"/v1/var/v", fmt.Sprintf(`{"Items": {"a": "%d"}}`, changes))
				select {
				case <-answered:
					return true
				default:
					return false
				}
			})
		}
	}
}

func TestAStreamResumedOnAFollowerThatLagsRepeatsNothing(t *testing.T) {
	t.Parallel()
	servers := startServers(t, 3, httpapi.Config{})
	next := followPools(t, servers[1], putPool(t, servers[0], "seen")+1)
	putPool(t, servers[0], "unseen")
	must.Eq(t, "unseen", next().Key)
}

func TestAStreamFromBeforeARestoreMustBeginAnew(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{})[0]
	client := apiclient.Client{Address: server.url}
	putPool(t, server, "kept")
	saved, err := client.Stream(t.Context(), "operator/snapshot", nil)
	must.NoError(t, err)
	defer saved.Close()
	var archive strings.Builder
	_, err = io.Copy(&archive, saved)
	must.NoError(t, err)
	must.NoError(t, client.Delete(t.Context(), "node/pool/kept", nil, nil))
	resume := server.State().Snapshot().Index() + 1

	status, text := send(t, http.MethodPut, server.url+"/v1/operator/snapshot", archive.String())
	must.Eq(t, http.StatusOK, status, must.Sprint(text))
	status, text = send(t, http.MethodGet, fmt.Sprint(server.url, "/v1/event/stream?topic=NodePool&index=", resume), "")
	must.Eq(t, http.StatusConflict, status)
	must.StrContains(t, text, "subscribe with index=1")
	next := followPools(t, server, 1)
	putPool(t, server, "later")
	var keys []string
	for event := next(); event.Key != "later"; event = next() {
		keys = append(keys, event.Key)
	}
	must.SliceContainsAll(t, []string{"all", "default", "kept"}, keys)
}
