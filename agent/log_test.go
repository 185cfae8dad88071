package agent

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
)

func TestRetriesAreLoggedOncePerPeerAndPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var quiet repeats
		logged := func(message string, args ...any) (times int) {
			for range 3 {
				if !quiet.exclude(hclog.Warn, message, args...) {
					times++
				}
			}
			return times
		}
		must.Eq(t, 1, logged("failed to heartbeat to", "peer", "10.0.0.1:4647"))
		must.Eq(t, 1, logged("failed to heartbeat to", "peer", "10.0.0.2:4647"))
		must.Eq(t, 1, logged("refusing a connection", "from", "10.0.0.1:50001"))
		must.Eq(t, 0, logged("refusing a connection", "from", "10.0.0.1:50002"))
		must.Eq(t, 3, logged("failed to contact quorum of nodes, stepping down"))
		must.Eq(t, 3, logged("entering leader state"))
		time.Sleep(repeatPeriod)
		must.Eq(t, 1, logged("failed to heartbeat to", "peer", "10.0.0.1:4647"))
	})
}
