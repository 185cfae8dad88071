package state

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (f *fixture) readdress(addresses string) {
	var device structs.HostInterface
	for address := range strings.FieldsSeq(addresses) {
		device.Addresses = append(device.Addresses, structs.HostAddress{Address: netip.MustParseAddr(address)})
	}
	f.node.NodeResources.NodeNetworks = []structs.HostInterface{device}
	must.NoError(f.t, f.do(&RegisterNode{Stamp: Stamp{Seed: uuid.New()}, Node: f.node, SecretHash: []byte("s")}).Err)
}

// placeOn returns the ID of a new allocation with port 80 on the addresses.
func (f *fixture) placeOn(addresses ...string) string {
	batch := f.batch(1, 80)
	placement := &batch.Plans[0].Groups[0].Placements[0]
	placement.Ports[0].HostIPs = nil
	for _, address := range addresses {
		placement.Ports[0].HostIPs = append(placement.Ports[0].HostIPs, netip.MustParseAddr(address))
	}
	must.MapEmpty(f.t, f.do(batch).Rejected)
	return placement.ID
}

func (f *fixture) hostIPs(id string) string {
	return fmt.Sprint(allocs.getByID(f.Snapshot().txn, id).Ports[0].HostIPs)
}

func newReaddressedFixture(t *testing.T, addresses string) *fixture {
	f := newFixture(t)
	must.NoError(t, f.do(&SetCluster{Cluster: Cluster{ID: uuid.New(), FeatureLevel: feature.Latest}}).Err)
	f.node.FeatureLevel = feature.Latest
	f.readdress(addresses)
	return f
}

func TestPortsFollowTheHostsAddresses(t *testing.T) {
	f := newReaddressedFixture(t, "10.0.0.1 fd00::1")
	id := f.placeOn("10.0.0.1", "fd00::1")
	for _, step := range [][2]string{
		{"10.0.0.1 10.0.0.2 fd00::1", "[10.0.0.1 fd00::1]"},
		{"10.0.0.2 fd00::1", "[10.0.0.2 fd00::1]"},
		{"fd00::1", "[fd00::1 10.0.0.2]"},
		{"127.0.0.1", "[fd00::1 10.0.0.2]"},
		{"10.0.0.3 fd00::3", "[10.0.0.3 fd00::3]"},
	} {
		f.readdress(step[0])
		must.Eq(t, step[1], f.hostIPs(id), must.Sprint("at ", step[0]))
		counted := ledger.Count(slices.Collect(holders(f.Snapshot().txn, f.node.ID)))
		must.True(t, counted.Equal(&accounts.Get(f.Snapshot().txn, idKey(f.node.ID)).account))
	}
	must.Eq(t, f.Snapshot().Index(), f.allocs()[0].AllocModifyIndex)
}

func TestPortThatCannotFollowIsReplaced(t *testing.T) {
	f := newReaddressedFixture(t, "10.0.0.1 10.0.0.2")
	first, second := f.placeOn("10.0.0.1"), f.placeOn("10.0.0.2")
	f.readdress("10.0.0.3 10.0.0.4")
	must.SliceContainsAll(t, []string{"[10.0.0.3]", "[10.0.0.4]"}, []string{f.hostIPs(first), f.hostIPs(second)})

	f.readdress("10.0.0.4")
	for _, alloc := range f.allocs() {
		stays := f.hostIPs(alloc.ID) == "[10.0.0.4]"
		must.Eq(t, stays, alloc.DesiredStatus == structs.AllocDesiredRun)
		must.Eq(t, !stays, strings.Contains(alloc.StopMessage(), "lost the address 10.0.0.3"))
	}
}

func TestPortsOfAReleasedClientStay(t *testing.T) {
	f := newFixture(t)
	must.NoError(t, f.do(&SetCluster{Cluster: Cluster{ID: uuid.New(), FeatureLevel: feature.Latest}}).Err)
	id := f.placeOn("10.0.0.1")
	f.readdress("10.0.0.2")
	must.Eq(t, "[10.0.0.1]", f.hostIPs(id))
}
