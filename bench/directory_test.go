//go:build linux

package bench

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/bench/internal/rig"
	"github.com/berth-scheduler/berth/internal/ops/simnode"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// BenchmarkHealthReachesNodes times a change of health from its node's report until the nodes that listen have it.
// Each has a connection of its own. They run in this process, so they compete with the servers for the machine.
func BenchmarkHealthReachesNodes(b *testing.B) {
	for _, c := range []struct{ servers, listeners, services int }{{1, 1, 10}, {1, 5000, 10}, {1, 1, 10_000}, {3, 30, 10}, {3, 5000, 10}} {
		b.Run(fmt.Sprintf("servers=%d/listeners=%d/services=%d", c.servers, c.listeners, c.services), func(b *testing.B) {
			healthReachesNodes(b, c.servers, c.listeners, c.services)
		})
	}
}

func healthReachesNodes(b *testing.B, servers, listeners, services int) {
	const changes = 20
	c := startServers(b, servers, "1h")
	ctx, cancel := context.WithCancel(b.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	var listening atomic.Int64
	heard := make(chan time.Time, listeners)
	nodes := simnode.Generate(listeners)
	run := func(i int) *simnode.Fleet {
		fleet := simnode.NewFleet([]string{rig.Host(0).RPCAddress(i % servers)}, nodes[i:i+1], hclog.NewNullLogger())
		fleet.Listen(func(change *directory.Change) {
			if change.Complete {
				listening.Add(1)
			} else if len(change.Put.Instances) > 0 {
				heard <- time.Now()
			}
		})
		registered := make(chan struct{})
		running.Go(func() {
			defer fleet.Close()
			if err := fleet.Run(ctx, func() { close(registered) }); err != nil {
				b.Error(err)
				cancel()
			}
		})
		select {
		case <-registered:
		case <-ctx.Done():
		}
		return fleet
	}
	reporter := run(0)
	for first := 0; first < services; first += 100 {
		job := jobOf(fmt.Sprint("job-", first), 0)
		if first == 0 {
			job.TaskGroups[0].Count = new(1)
		}
		for i := first; i < min(services, first+100); i++ {
			job.TaskGroups[0].Services = append(job.TaskGroups[0].Services, &structs.Service{Name: fmt.Sprint("s", i), Provider: "nomad"})
		}
		c.call(http.MethodPut, "/v1/jobs", map[string]*structs.Job{"Job": job}, nil)
	}
	var allocs []struct{ ID string }
	c.until(func() bool {
		return c.try(http.MethodGet, "/v1/job/job-0/allocations", nil, &allocs) == nil && len(allocs) == 1
	})

	must.NoError(b, rig.Each(ctx, listeners-1, 64, func(_ context.Context, i int) error {
		run(i + 1)
		return ctx.Err()
	}))
	c.until(func() bool { return listening.Load() >= int64(listeners) })

	var each, last []float64
	began := c.serversCPU()
	for i := range changes {
		time.Sleep(250 * time.Millisecond) // so that each change finds the cluster at rest
		status := []string{structs.ServicePassing, structs.ServiceCritical}[i%2]
		instance := structs.ServiceRegistration{ID: structs.ServiceIDPrefix(allocs[0].ID), ServiceName: "s0", Address: "10.0.0.1", Status: status}
		reported := time.Now()
		must.NoError(b, reporter.Offer(ctx, structs.ServiceReport{AllocID: allocs[0].ID, Services: []structs.ServiceRegistration{instance}}))
		for range listeners {
			each = append(each, float64((<-heard).Sub(reported))/float64(time.Millisecond))
		}
		last = append(last, each[len(each)-1])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rig.Median(each), "ms-to-median-node")
	b.ReportMetric(rig.Median(last), "ms-to-last-node")
	b.ReportMetric(float64(c.serversCPU()-began)/float64(time.Millisecond)/changes, "server-cpu-ms/change")
}

func (c *cluster) serversCPU() (total time.Duration) {
	for _, server := range c.servers {
		total += rig.CPU(server.Process.Pid)
	}
	return total
}
