//go:build linux

package bench

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/bench/internal/rig"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/ops/simnode"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

var tries = flag.Int("tries", 5, "how often BenchmarkFailover loses the leader in each way, and BenchmarkBridgeStart runs each version")

// BenchmarkFailover measures the longest gap between writes through either follower, from
// the loss of the leader until all waiting calls have reached the next one.
func BenchmarkFailover(b *testing.B) {
	for _, loss := range []struct {
		name   string
		signal syscall.Signal
	}{{"freeze", syscall.SIGSTOP}, {"kill", syscall.SIGKILL}, {"stop", syscall.SIGTERM}} {
		for _, calls := range []int{0, 10_000} {
			b.Run(fmt.Sprintf("%s/waiting=%d", loss.name, calls), func(b *testing.B) {
				f := newFailover(b, calls)
				var pauses, resumes []float64
				for range *tries {
					pause, resume := f.loseLeader(loss.signal)
					pauses = append(pauses, pause.Seconds())
					resumes = append(resumes, resume.Seconds())
				}
				slices.Sort(pauses)
				b.Logf("pauses in seconds: %.2f", pauses)
				report(b, map[string]float64{
					"median-pause-s": rig.Median(pauses), "worst-pause-s": slices.Max(pauses),
					"worst-resume-s": slices.Max(resumes),
				})
			})
		}
	}
}

// failover is three servers, with calls waiting through each follower.
type failover struct {
	*cluster
	queries, watches int // through each follower
	watch            rpc.WatchRequest
	leave            [3]func() // ends the calls through a server; nil if there are none
}

func newFailover(b *testing.B, calls int) *failover {
	// A fifth are nodes' watches, so the queries fit under a limit of 20,000 open files.
	f := &failover{cluster: startServers(b, 3, "24h"), queries: calls * 2 / 5, watches: calls / 10}
	node := simnode.Generate(1)[0]
	f.watch = rpc.WatchRequest{Credentials: rpc.Credentials{NodeID: node.ID, Secret: "secret"}}
	link := rpc.NewClient([]string{f.rpc}, nil)
	defer link.Close()
	_, err := rpc.Register.Call(b.Context(), link, &rpc.RegisterRequest{Credentials: f.watch.Credentials, Node: node})
	must.NoError(b, err)
	assignments, err := rpc.WatchAssignments(b.Context(), link, &f.watch)
	must.NoError(b, err)
	f.watch.After = assignments.Index
	b.Cleanup(func() {
		for server := range f.leave {
			f.endCalls(server)
		}
	})
	return f
}

func httpAddress(server int) string { return fmt.Sprint("127.0.0.1:", 4646+10*server) }
func rpcAddress(server int) string  { return fmt.Sprint("127.0.0.1:", 4647+10*server) }

func apiOf(server int) apiclient.Client {
	return apiclient.Client{Address: "http://" + httpAddress(server), HTTP: web}
}

// leader returns the server that one of them follows, or -1.
func (f *failover) leader(asked int) int {
	var address string
	_, _ = apiOf(asked).Get(f.b.Context(), "status/leader", nil, &address) // it may be starting
	return slices.Index([]string{rpcAddress(0), rpcAddress(1), rpcAddress(2)}, address)
}

// hasAllQueries reports whether the queries through both followers wait on a server.
func (f *failover) hasAllQueries(server int) bool {
	time.Sleep(50 * time.Millisecond) // gathering metrics is work too
	var metrics api.Metrics
	_, err := apiOf(server).Get(f.b.Context(), "metrics", nil, &metrics)
	must.NoError(f.b, err)
	return slices.ContainsFunc(metrics.Gauges, func(gauge api.Gauge) bool {
		return gauge.Name == "berth_limit_used" && gauge.Labels["limit"] == "waits" && int(gauge.Value) == 2*f.queries
	})
}

func (f *failover) write(server int) error {
	body := api.Variable{Items: map[string]string{"at": time.Now().String()}}
	return apiOf(server).Put(f.b.Context(), "var/beat", nil, body, nil)
}

// startCalls starts the calls through a server, unless they wait already.
func (f *failover) startCalls(server int) {
	if f.leave[server] != nil {
		return
	}
	ctx, cancel := context.WithCancel(f.b.Context())
	link := rpc.NewSharedClient([]string{rpcAddress(server)}, nil)
	var calling sync.WaitGroup
	repeat := func(call func() error) {
		calling.Go(func() {
			for ctx.Err() == nil {
				if err := call(); err != nil && ctx.Err() == nil {
					f.b.Errorf("a waiting call failed: %v", err)
					return
				}
			}
		})
	}
	for range f.watches {
		repeat(func() error {
			_, err := rpc.Watch.Call(ctx, link, &f.watch)
			return err
		})
	}
	for i := range f.queries {
		// One address may have only half of an agent's connections.
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 1, byte(1+i%100))}}
		caller := apiOf(server)
		caller.HTTP = &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}
		repeat(func() error {
			_, err := caller.Get(ctx, "jobs", map[string][]string{"index": {"1"}}, nil)
			return err
		})
	}
	f.leave[server] = func() {
		cancel()
		link.Close()
		calling.Wait()
	}
}

func (f *failover) endCalls(server int) {
	if f.leave[server] != nil {
		f.leave[server]()
		f.leave[server] = nil
	}
}

// prepare returns the leader once all three servers work, and all calls wait through the other two.
func (f *failover) prepare() (leader int, followers []int) {
	f.until(func() bool { return f.write(0) == nil && f.write(1) == nil && f.write(2) == nil })
	f.until(func() bool { // a busy machine may have an election meanwhile
		leader = f.leader(0)
		if leader < 0 {
			return false
		}
		f.endCalls(leader)
		followers = []int{(leader + 1) % 3, (leader + 2) % 3}
		for _, server := range followers {
			f.startCalls(server)
		}
		return f.b.Failed() || f.hasAllQueries(leader)
	})
	return leader, followers
}

// loseLeader returns the longest pause, and the time until the queries waited again. Then it restarts the lost server.
func (f *failover) loseLeader(signal syscall.Signal) (pause, resume time.Duration) {
	lost, followers := f.prepare()
	var resumed atomic.Bool
	var writing sync.WaitGroup
	pauses := make([]time.Duration, len(followers))
	start := time.Now()
	must.NoError(f.b, f.servers[lost].Process.Signal(signal))
	for i, server := range followers {
		writing.Go(func() {
			for last, done := start, false; !done; time.Sleep(10 * time.Millisecond) {
				isLast := resumed.Load()
				if f.write(server) == nil {
					pauses[i] = max(pauses[i], time.Since(last))
					last = time.Now()
					done = isLast
				}
			}
		})
	}
	f.until(func() bool {
		time.Sleep(20 * time.Millisecond)
		leader := f.leader(followers[0])
		return f.b.Failed() || leader >= 0 && leader != lost && f.hasAllQueries(leader)
	})
	resume = time.Since(start)
	resumed.Store(true)
	writing.Wait()

	if signal == syscall.SIGSTOP {
		signal = syscall.SIGKILL
	}
	f.servers[lost].end(signal)
	f.servers[lost] = spawn(f.b, berth, f.servers[lost].Args[1:]...)
	return slices.Max(pauses), resume
}
