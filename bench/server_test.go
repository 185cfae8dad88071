//go:build linux

package bench

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func asGenerated(int, *structs.Node) {}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func BenchmarkScale(b *testing.B) {
	for _, allocs := range []int{100_000, 1_000_000, 2_000_000} {
		b.Run(fmt.Sprint(allocs), func(b *testing.B) {
			c, jobs := startPassive(b, 6100, asGenerated), jobsOf(allocs, 1000)
			server, figures := c.servers[0], map[string]float64{}
			figures["s-to-place"] = c.run(placed, jobs...)
			figures["µs/placement"] = figures["s-to-place"] * 1e6 / float64(allocs)
			figures["s-to-snapshot"] = seconds(func() { c.call(http.MethodGet, "/v1/operator/snapshot", nil, nil) })
			figures["peak-MiB"] = server.peakMiB(b)
			server.end(syscall.SIGKILL)
			figures["s-to-restart"] = seconds(func() {
				spawn(b, berth, server.Args[1:]...)
				c.await(placed, jobs...)
			})
			report(b, figures)
		})
	}
}

// BenchmarkFairness sends one replica right behind 50,000.
func BenchmarkFairness(b *testing.B) {
	c := startPassive(b, 5000, asGenerated)
	var waits []float64
	for i := range 5 {
		huge := jobOf(fmt.Sprint("huge-", i), 50_000)
		c.submit(huge)
		waits = append(waits, 1000*c.run(placed, jobOf(fmt.Sprint("small-", i), 1)))
		c.await(placed, huge)
	}
	report(b, map[string]float64{"median-ms": median(waits), "worst-ms": slices.Max(waits)})
}

// BenchmarkSpread places 1,000 replicas on 10,000 nodes in 100 racks.
func BenchmarkSpread(b *testing.B) {
	racks := map[string]int{}
	c := startPassive(b, 10_000, func(i int, node *structs.Node) { node.Meta["rack"], racks[node.ID] = fmt.Sprint(i%100), i%100 })
	var plain, spread []float64
	skew := 0
	for i := range 9 {
		job := jobOf(fmt.Sprint("spread-", i), 1000)
		job.Spreads = []*structs.Spread{{Attribute: "${meta.rack}"}}
		plain, spread = append(plain, 1000*c.run(placed, jobOf(fmt.Sprint("plain-", i), 1000))), append(spread, 1000*c.run(placed, job))

		var allocs []struct{ NodeID string }
		c.call(http.MethodGet, "/v1/job/"+job.ID+"/allocations", nil, &allocs)
		perRack := make([]int, 100)
		for _, alloc := range allocs {
			perRack[racks[alloc.NodeID]]++
		}
		skew = max(skew, slices.Max(perRack)-slices.Min(perRack))
	}
	report(b, map[string]float64{"plain-ms": median(plain), "spread-ms": median(spread), "skew": float64(skew)})
}

// BenchmarkPools places 100,000 replicas plainly, with an address from a zonal pool, and with an ENI too.
func BenchmarkPools(b *testing.B) {
	for _, mode := range []string{"host", "cni/backend", "eni"} {
		b.Run(mode, func(b *testing.B) {
			c := startPassive(b, 5000, func(i int, node *structs.Node) {
				node.Zone = fmt.Sprint("zone-", i%3)
				node.NodeResources.Networks = append(node.NodeResources.Networks, structs.NodeNetwork{Mode: "cni/backend", TakesAddresses: true, NeedsAddresses: true})
				node.ENI, node.AttachmentSlots = &structs.NodeENI{Way: structs.ENIDevice, Limit: 26, Managed: true}, new(int64(26))
			})
			for zone := range 3 {
				name, subnet := fmt.Sprint("zone-", zone), netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(zone)}), 16)
				pool := structs.IPPool{Name: name, Zone: name, Network: "cni/backend", Addresses: []string{subnet.String()}, Prefix: 16}
				if mode == structs.NetworkModeENI {
					pool.Network = mode
				}
				c.call(http.MethodPut, "/v1/ipam/pool/"+name, pool, nil)
			}
			jobs := jobsOf(100_000, 1000)
			for _, job := range jobs {
				job.TaskGroups[0].Networks = []*structs.NetworkResource{{Mode: mode}}
			}
			report(b, map[string]float64{"placements/s": 100_000 / c.run(placed, jobs...)})
		})
	}
}

// BenchmarkWholeWay has 5,000 nodes heartbeat, follow their allocations and report 50,000 as running.
func BenchmarkWholeWay(b *testing.B) {
	const nodes, allocs, idle = 5000, 50_000, 30 * time.Second
	for _, servers := range []int{1, 3} {
		b.Run(fmt.Sprint(servers, "-servers"), func(b *testing.B) {
			c := startServers(b, servers, "10s")
			spawn(b, berth, "node", "simulate", "-servers", c.rpc, "-count", fmt.Sprint(nodes))
			var listed []struct{ CreateIndex, ModifyIndex uint64 }
			c.until(func() bool {
				time.Sleep(time.Second)
				return c.try(http.MethodGet, "/v1/nodes", nil, &listed) == nil && len(listed) == nodes
			})
			rate := allocs / c.run(running, jobsOf(allocs, 1000)...)

			cpu := func() (sum float64) {
				for _, server := range c.servers {
					sum += server.cpuSeconds(b)
				}
				return sum
			}
			before := cpu()
			time.Sleep(idle)
			idleCost := 100 * (cpu() - before) / idle.Seconds()
			c.call(http.MethodGet, "/v1/nodes", nil, &listed)
			for _, node := range listed {
				must.Eq(b, node.CreateIndex, node.ModifyIndex, must.Sprint("a node was marked down"))
			}
			report(b, map[string]float64{"running/s": rate, "idle-%-of-a-core": idleCost})
		})
	}
}
