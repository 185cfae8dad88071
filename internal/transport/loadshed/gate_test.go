package loadshed

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

// knock returns once a request is in, refused or queued.
func knock(ctx context.Context, gate *Gate, amount int64) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- gate.Enter(ctx, amount) }()
	synctest.Wait()
	return outcome
}

func TestGateQueuesInOrderAndRefusesTheRestAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, start := newGate("test", 10, 2, "tests"), time.Now()
		must.NoError(t, gate.Enter(t.Context(), 8))
		large := knock(t.Context(), gate, 10)
		small := knock(t.Context(), gate, 1)
		must.Eq(t, errkind.Overloaded, errkind.KindOf(gate.Enter(t.Context(), 1)))
		must.Eq(t, 0, len(small), must.Sprint("a small request overtook a large one"))

		gate.Leave(8)
		must.NoError(t, <-large)
		gate.Leave(10)
		must.NoError(t, <-small)
		must.Eq(t, start, time.Now())
		must.Eq(t, "capacity=10 queued=0 refused_total=1 used=1", figures(t, gate))
	})
}

func TestQueuedRequestsGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, start := newGate("test", 1, 2, "tests"), time.Now()
		must.NoError(t, gate.Enter(t.Context(), 1))
		ctx, leave := context.WithCancel(t.Context())
		patient, left := knock(t.Context(), gate, 1), knock(ctx, gate, 1)
		must.Eq(t, "capacity=1 queued=2 refused_total=0 used=1", figures(t, gate))
		leave()
		must.Error(t, <-left)
		must.ErrorContains(t, <-patient, "overloaded with tests")
		must.Eq(t, queueTimeout, time.Since(start))
		gate.Leave(1)
		must.NoError(t, gate.Enter(t.Context(), 1))
	})
}

func figures(t *testing.T, limit prometheus.Collector) string {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(limit)
	families, err := registry.Gather()
	must.NoError(t, err)
	var pairs []string
	for _, family := range families {
		metric := family.GetMetric()[0]
		value := metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
		pairs = append(pairs, fmt.Sprint(strings.TrimPrefix(family.GetName(), "berth_limit_"), "=", value))
	}
	return strings.Join(pairs, " ")
}
