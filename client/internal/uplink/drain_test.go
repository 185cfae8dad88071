package uplink

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestTheWaitForADrainEnds(t *testing.T) {
	const limit = 10 * time.Minute
	away := errkind.New(errkind.Unavailable, "no leader")
	held := func(copying ...string) *rpc.DrainProgress {
		return &rpc.DrainProgress{Status: structs.DrainRunning, Waiting: []string{"a plugin"}, Copying: copying}
	}
	for name, c := range map[string]struct {
		read      func(elapsed time.Duration) (*rpc.DrainProgress, error)
		after     time.Duration
		complaint string
	}{
		"overdue": {func(time.Duration) (*rpc.DrainProgress, error) { return held(), nil }, limit, "after 10m0s: a plugin"},
		"no servers": {
			func(time.Duration) (*rpc.DrainProgress, error) { return nil, away }, drainCallTimeout, "not answered for 30s: no leader",
		},
		"older server": {func(time.Duration) (*rpc.DrainProgress, error) {
			return nil, errkind.New(errkind.Invalid, "upgrade servers")
		}, 0, "upgrade servers"},
		"cancelled after an election": {func(elapsed time.Duration) (*rpc.DrainProgress, error) {
			if elapsed < time.Second {
				return nil, away
			}
			return &rpc.DrainProgress{Status: structs.DrainCanceled}, nil
		}, time.Second, "cancelled"},
		"a copy that stalls after an hour": {func(elapsed time.Duration) (*rpc.DrainProgress, error) {
			return held(fmt.Sprint(min(elapsed, time.Hour))), nil
		}, time.Hour + copyStallLimit, "has not finished"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				u := New(Config{Log: hclog.NewNullLogger()})
				err := u.awaitDrain(t.Context(), limit, func(context.Context) (*rpc.DrainProgress, error) { return c.read(time.Since(began)) })
				must.ErrorContains(t, err, c.complaint)
				must.Between(t, c.after, time.Since(began), c.after+5*time.Second)
			})
		})
	}
}
