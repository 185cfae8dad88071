package config

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

func TestLimits(t *testing.T) {
	for block, want := range map[string]loadshed.Limits{
		``:                                {},
		`http_max_conns_per_client = 100`: {HTTPConnsPerClient: 100},
		`rpc_max_conns_per_client = 0`:    {RPCConnsPerClient: loadshed.Off},
		`https_handshake_timeout = "0"`:   {HTTPSHandshakeTimeout: loadshed.Off},
		`rpc_handshake_timeout = "5s"`:    {RPCHandshakeTimeout: 5 * time.Second},
		"http_max_writes = 1\nhttp_max_costly_reads = 2\nhttp_max_waits = 3": {Writes: 1, CostlyReads: 2, Waits: 3},
	} {
		c, err := load(t, true, "a.hcl", "limits { "+block+" }")
		must.NoError(t, err)
		must.Eq(t, want, c.Limits)
		must.SliceEmpty(t, c.Warnings)
	}
	for _, block := range []string{`http_max_conns_per_client = -1`, `rpc_handshake_timeout = "-1s"`, `https_handshake_timeout = 5`, `http_max_writes = 0`} {
		_, err := load(t, true, "a.hcl", "limits { "+block+" }")
		must.ErrorContains(t, err, "limits.")
	}
}
