//go:build linux

package bench

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// BenchmarkSpread places 1,000 replicas on 10,000 nodes in 100 racks.
func BenchmarkSpread(b *testing.B) {
	racks := map[string]int{}
	c := startPassive(b, 10_000, func(i int, node *structs.Node) { node.Meta["rack"], racks[node.ID] = fmt.Sprint(i%100), i%100 })
	const rounds = 40
	var plain, spread float64
	skew := 0
	for i := range rounds {
		job := jobOf(fmt.Sprint("spread-", i), 1000)
		job.Spreads = []*structs.Spread{{Attribute: "${meta.rack}"}}
		// A garbage collection takes as long as a job, and tends to fall on the second: so they take turns, and the mean counts.
		runs := []func(){
			func() { plain += c.run(placed, jobOf(fmt.Sprint("plain-", i), 1000)) },
			func() { spread += c.run(placed, job) },
		}
		runs[i%2]()
		runs[1-i%2]()

		var allocs []struct{ NodeID string }
		c.call(http.MethodGet, "/v1/job/"+job.ID+"/allocations", nil, &allocs)
		perRack := make([]int, 100)
		for _, alloc := range allocs {
			perRack[racks[alloc.NodeID]]++
		}
		skew = max(skew, slices.Max(perRack)-slices.Min(perRack))
	}
	report(b, map[string]float64{"plain-ms": 1000 * plain / rounds, "spread-ms": 1000 * spread / rounds, "skew": float64(skew)})
}

// BenchmarkPools places 100,000 replicas plainly, with an address from a zonal pool,
// with an ENI too, and with a zonal volume that each job's replicas share.
func BenchmarkPools(b *testing.B) {
	for _, c := range []struct {
		name, mode string
		volume     bool
	}{{"plain", "host", false}, {"address", "cni/backend", false}, {"eni", "eni", false}, {"eni-and-volume", "eni", true}} {
		b.Run(c.name, func(b *testing.B) {
			cluster, jobs := startPassive(b, 5000, equip), jobsOf(100_000, 1000)
			for zone := range zones {
				subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(zone)}), 16)
				pool := structs.IPPool{Name: zoneOf(zone), Zone: zoneOf(zone), Network: "cni/backend", Addresses: []string{subnet.String()}, Prefix: 16}
				if c.mode == structs.NetworkModeENI {
					pool.Network = c.mode
				}
				cluster.call(http.MethodPut, "/v1/ipam/pool/"+pool.Name, pool, nil)
			}
			for i, job := range jobs {
				job.TaskGroups[0].Networks = []*structs.NetworkResource{{Mode: c.mode}}
				if c.volume {
					cluster.shareVolume(job, zoneOf(i))
				}
			}
			before := cluster.servers[0].usage().CPU
			rate := 100_000 / cluster.run(placed, jobs...)
			report(b, map[string]float64{"placements/s": rate, "cpu-s": cluster.servers[0].usage().CPU - before})
		})
	}
}

const zones = 3

func zoneOf(i int) string { return fmt.Sprint("zone-", i%zones) }

// equip gives a node a zone, a network for pools, ENIs and a CSI plugin.
func equip(i int, node *structs.Node) {
	node.Zone = zoneOf(i)
	node.NodeResources.Networks = append(node.NodeResources.Networks, structs.NodeNetwork{Mode: "cni/backend", TakesAddresses: true, NeedsAddresses: true})
	node.ENI = &structs.NodeENI{Way: structs.ENIDevice, Limit: 26, Managed: true}
	node.AttachmentSlots = new(int64(52))
	node.CSIPlugins = []structs.NodeCSIPlugin{{ID: "files", Node: &structs.CSINodeService{NodeID: node.Name, MaxVolumes: 26}}}
}

// shareVolume registers a volume in a zone, and has all of a job's replicas use it.
func (c *cluster) shareVolume(job *structs.Job, zone string) {
	way := structs.CSIVolumeCapability{AccessMode: "multi-node-multi-writer", AttachmentMode: "file-system"}
	volume := &api.Volume{VolumeSpec: api.VolumeSpec{
		ID: job.ID, PluginID: "files", ExternalID: job.ID, Zones: []string{zone}, RequestedCapabilities: []structs.CSIVolumeCapability{way},
	}}
	c.call(http.MethodPut, "/v1/volume/csi/"+job.ID, api.Volumes{Volumes: []*api.Volume{volume}}, nil)
	job.TaskGroups[0].Volumes = map[string]*structs.VolumeRequest{
		"data": {Type: "csi", Source: job.ID, AccessMode: way.AccessMode, AttachmentMode: way.AttachmentMode},
	}
}
