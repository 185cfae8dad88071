package nodes

import (
	"fmt"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
)

func TestANodeIsOverdueAfterItsTTLAndGrace(t *testing.T) {
	began := time.Now()
	config := HeartbeatConfig{MinTTL: 10 * time.Second, Grace: 5 * time.Second, MaxPerSecond: 1}
	beats := newHeartbeats(config, state.New().Snapshot(), began)
	must.Eq(t, config.MinTTL, beats.renew("a", began))
	must.SliceEmpty(t, beats.overdue(began.Add(15*time.Second)))

	// A time in which the server was stalled does not count.
	beats.extend(time.Second)
	must.SliceEmpty(t, beats.overdue(began.Add(16*time.Second)))
	late := began.Add(17 * time.Second)
	must.Eq(t, []string{"a"}, beats.overdue(late))

	// One that beats while it is being marked down is still watched.
	beats.renew("a", late)
	beats.forget([]string{"a"}, late)
	must.Eq(t, []string{"a"}, beats.overdue(late.Add(time.Minute)))

	for i := range 19 {
		beats.renew(fmt.Sprint(i), late)
	}
	must.Eq(t, 40*time.Second, beats.renew("a", late))
}
