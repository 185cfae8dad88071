package httpapi_test

import (
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

func TestWatchersLeaveConnectionsForWrites(t *testing.T) {
	t.Parallel()
	const connections = 32
	server := startServers(t, 1, httpapi.Config{})[0]
	for _, limits := range []loadshed.Limits{
		{HTTPConnsPerClient: connections},
		{HTTPConnsPerClient: loadshed.Off, Descriptors: 4 * connections},
	} {
		port, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must.NoError(t, err)
		web := &http.Server{
			Handler:     httpapi.New(httpapi.Config{Server: server.Server}),
			ConnContext: loadshed.ConnContext, ReadHeaderTimeout: time.Minute,
		}
		go func() { _ = web.Serve(limits.HTTPQuota().Guard(port)) }()
		t.Cleanup(func() { web.Close() })
		address := fmt.Sprint("http://", port.Addr(), "/v1/")

		streams := 0
		for ; streams <= connections; streams++ {
			answer, err := http.Get(address + "event/stream")
			must.NoError(t, err)
			defer answer.Body.Close()
			if answer.StatusCode != http.StatusOK {
				must.Eq(t, http.StatusTooManyRequests, answer.StatusCode)
				must.True(t, answer.Close)
				break
			}
		}
		must.Eq(t, connections-2, streams)
		status, text := send(t, http.MethodGet, address+"jobs?index=1", "")
		must.Eq(t, http.StatusTooManyRequests, status)
		must.StrContains(t, text, "kept for requests that do not wait")
		eventually(t, func() bool { // the refused connections may not be closed yet
			status, _ := send(t, http.MethodPut, address+"namespace/more", "{}")
			return status == http.StatusOK
		})
	}
}
