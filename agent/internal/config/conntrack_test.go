package config

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestConntrack(t *testing.T) {
	for block, want := range map[string]struct {
		max     int64
		timeout time.Duration
	}{
		``:                                {262144, 24 * time.Hour},
		`max = 0`:                         {0, 24 * time.Hour},
		`tcp_established_timeout = 0`:     {262144, 0},
		`tcp_established_timeout = "90m"`: {262144, 90 * time.Minute},
	} {
		c, err := load(t, true, "a.hcl", "client { conntrack { "+block+" } }")
		must.NoError(t, err)
		must.Eq(t, want.max, c.Client.Conntrack.Max)
		must.Eq(t, want.timeout, c.Client.Conntrack.TCPEstablishedTimeout)
	}
	for _, block := range []string{`max = -1`, `tcp_established_timeout = 3600`, `tcp_established_timeout = "5ms"`, `tcp_established_timeout = "9999h"`} {
		_, err := load(t, true, "a.hcl", "client { conntrack { "+block+" } }")
		must.ErrorContains(t, err, "client.conntrack.")
	}
}
