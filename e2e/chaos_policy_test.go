package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netns"
)

// chaosPolicy admits two jobs, and the test's own calls from the lab and from each host.
var chaosPolicy = fmt.Sprintf(`policy "chaos" {
  ingress { job = %q }
  ingress { job = %q }
  ingress { cidrs = ["%s/32", "10.60.0.254/32", "172.26.64.1/32", "10.88.0.1/32"] }
}`, admittedJobs[0], admittedJobs[1], labAddress)

var admittedJobs = steadyJobs[1:]

// announce is the first thing that a task with a network does.
const announce = `echo $NOMAD_JOB_NAME $NOMAD_ALLOC_IP:$(printenv NOMAD_PORT_http || echo 8080) ` +
	`$(printenv NOMAD_HOST_ADDR_http) >$NOMAD_ALLOC_ID.task; `

// peer is an allocation whose task has started.
type peer struct {
	id, job, address, mapped string
	client                   *agent
}

func (p peer) namespace() string {
	return p.client.path("data", "client", "network", "allocs", p.id, "netns")
}

// peers learns of them from the tasks, so that calls begin as soon as those do, whatever the servers know.
func (w *workloads) peers() (found []peer) {
	files, _ := filepath.Glob(filepath.Join(w.locks, "*.task"))
	for _, file := range files {
		text, _ := os.ReadFile(file)
		words := append(strings.Fields(string(text)), "")
		if len(words) < 3 {
			continue
		}
		p := peer{id: strings.TrimSuffix(filepath.Base(file), ".task"), job: words[0], address: words[1], mapped: words[2]}
		i := slices.IndexFunc(w.clients, func(client *agent) bool {
			p.client = client
			_, err := os.Stat(p.namespace())
			return err == nil
		})
		if i < 0 {
			os.Remove(file)
			continue
		}
		found = append(found, p)
	}
	return found
}

// connects reports whether a TCP handshake from the allocation is answered within the patience.
func (p peer) connects(address string, patience time.Duration) bool {
	inside, err := netns.GetFromPath(p.namespace())
	if err != nil {
		return false
	}
	defer inside.Close()
	connected := make(chan bool)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil || netns.Set(inside) != nil {
			connected <- false
			return
		}
		defer home.Close()
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			conn.Close()
		}
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
		connected <- err == nil
	}()
	return <-connected
}

// waysTo returns the addresses at which an allocation would reach another if there were no policy.
func (p peer) waysTo(callee peer) (addresses []string) {
	onLAN := func(p peer) bool { return strings.HasPrefix(p.address, "10.60.") }
	if p.id == callee.id || onLAN(p) != onLAN(callee) {
		return nil
	}
	if callee.mapped != "" {
		addresses = append(addresses, callee.mapped)
	}
	// The next holder of a private address may be the caller itself, so those are called only on the same node.
	if onLAN(p) || p.client == callee.client {
		addresses = append(addresses, callee.address)
	}
	return slices.DeleteFunc(addresses, func(address string) bool { return address == p.address })
}

// startIntruders keeps making forbidden calls, and returns what checks that none was answered.
func (w *workloads) startIntruders() (finish func()) {
	var mu sync.Mutex
	var breaches []string
	calls := 0
	intrude := func(caller peer, address string) {
		epoch := w.flushes.of(caller.client)
		answered := caller.connects(address, 100*time.Millisecond)
		// Whoever flushes the host's firewall opens its bridge to itself, until the agent has repaired that.
		excused := strings.HasPrefix(address, "172.26.") && (epoch%2 == 1 || epoch != w.flushes.of(caller.client))
		mu.Lock()
		defer mu.Unlock()
		calls++
		if answered && !excused {
			breaches = append(breaches, fmt.Sprintf("%s: %s (%s, %s) on %s reached %s",
				time.Now().Format("15:04:05.000"), caller.id, caller.job, caller.address, caller.client.address, address))
			writeFile(w.t, filepath.Join(w.evidence, "breaches"), strings.Join(breaches, "\n"))
		}
	}
	random := w.random(3)
	stop := repeat(w.t, func() {
		var running sync.WaitGroup
		running.Go(func() { time.Sleep(100 * time.Millisecond) })
		peers := w.peers()
		callers := slices.DeleteFunc(shuffled(random, peers), func(p peer) bool { return slices.Contains(admittedJobs, p.job) })
		for _, caller := range callers[:min(len(callers), 2)] {
			for _, callee := range peers {
				for _, address := range caller.waysTo(callee) {
					running.Go(func() { intrude(caller, address) })
				}
			}
		}
		running.Wait()
	})
	return func() {
		stop()
		w.note("%d forbidden calls were made", calls)
		must.Eq(w.t, "", strings.Join(breaches, "\n"))
		must.Positive(w.t, calls)
	}
}

// awaitAllowedCalls waits until each admitted allocation reaches every steady one, and each bridge is guarded again.
func (w *workloads) awaitAllowedCalls() {
	w.t.Helper()
	eventually(w.t, func() error {
		steady := slices.DeleteFunc(w.peers(), func(p peer) bool { return !isSteady(p.job) })
		if len(steady) < len(steadyJobs)*len(w.clients) {
			return errors.New("some steady allocations have not started")
		}
		for _, caller := range steady {
			for _, callee := range steady {
				for _, address := range caller.waysTo(callee) {
					if slices.Contains(admittedJobs, caller.job) && !caller.connects(address, time.Second) {
						return fmt.Errorf("%s (%s) on %s does not reach %s at %s", caller.id, caller.job, caller.client.address, callee.id, address)
					}
				}
			}
		}
		return nil
	})
	for _, client := range w.clients {
		if w.flushes.of(client)%2 == 1 {
			eventuallyShows(w.t, "guarded", func() string {
				listing, _ := client.try("nft", "list table bridge berth-berth")
				return listing
			})
			w.flushes.note(client, false)
		}
	}
}

// flushes has a count for each client, which is odd from a flush of its firewall until the repair.
type flushes struct {
	mu     sync.Mutex
	counts map[*agent]int
}

func (f *flushes) of(client *agent) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts[client]
}

func (f *flushes) note(client *agent, flushed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.counts == nil {
		f.counts = map[*agent]int{}
	}
	if (f.counts[client]%2 == 1) != flushed {
		f.counts[client]++
	}
}
