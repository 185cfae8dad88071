package fingerprint

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestMerge(t *testing.T) {
	first := Layer{
		Attributes: map[string]string{"a": "1", "b": "1"},
		CPU:        structs.NodeCPU{CpuShares: 4000, TotalCpuCores: 2},
		Memory:     structs.NodeMemory{MemoryMB: 1024},
		Networks:   []structs.NodeNetwork{{Mode: "bridge", Problem: "old"}, {Mode: "host", Device: "eth0", MBits: 100}},
	}
	second := Layer{
		Attributes: map[string]string{"b": "2"},
		Networks:   []structs.NodeNetwork{{Mode: "bridge"}, {Mode: "host", Device: "eth1"}, {Mode: "cni/a"}},
	}
	config := Config{CPUTotalCompute: 9000, NetworkSpeed: 25, Reserved: Reserved{CPU: 500}}
	node := Merge(config, first, second, second)
	must.Eq(t, []structs.NodeNetwork{
		{Mode: "host", Device: "eth0", MBits: 25}, {Mode: "host", Device: "eth1", MBits: 25}, {Mode: "bridge"}, {Mode: "cni/a"},
	}, node.NodeResources.Networks)
	must.Eq(t, map[string]string{
		"a": "1", "b": "2", "cpu.totalcompute": "9000", "cpu.usablecompute": "8500", "cpu.reservablecores": "0",
	}, node.Attributes)
	must.Eq(t, structs.NodeCPU{CpuShares: 9000, TotalCpuCores: 2}, node.NodeResources.Cpu)
	must.Eq(t, 1024, node.NodeResources.Memory.MemoryMB)

	// The layers are untouched, and what a layer withdraws is gone.
	node = Merge(Config{}, first)
	must.Eq(t, []structs.NodeNetwork{{Mode: "host", Device: "eth0", MBits: 100}, {Mode: "bridge", Problem: "old"}}, node.NodeResources.Networks)
}

func TestValidate(t *testing.T) {
	must.NoError(t, Config{}.Validate())
	for want, config := range map[string]Config{
		"memory_total_mb is -1":    {MemoryTotalMB: -1},
		"cannot exceed":            {DiskTotalMB: 1, DiskFreeMB: 2},
		"min_dynamic_port (40000)": {MinDynamicPort: 40000},
		"reserved.reserved_ports":  {Reserved: Reserved{Ports: "9-1"}},
		`use "ipv4" or "ipv6"`:     {PreferredAddressFamily: "4"},
		"go-sockaddr template":     {NetworkInterface: "{{ Nonsense }}"},
		"set cidr, interface":      {HostNetworks: []HostNetwork{{Name: "a"}}},
		"is not a subnet":          {HostNetworks: []HostNetwork{{Name: "a", CIDR: "10.0.0.1"}}},
		"defined twice":            {HostNetworks: []HostNetwork{{Name: "a", Interface: "x"}, {Name: "a", Interface: "y"}}},
		"at most 15 characters":    {BridgeName: "a-name-too-long-for-linux"},
		`"br+" cannot name`:        {BridgeName: "br+"},
		"write 10.0.0.0/24":        {BridgeSubnet: "10.0.0.1/24"},
		"use /30 or larger":        {BridgeSubnet: "10.0.0.0/31"},
		"such as fd00:26::/64":     {BridgeSubnetIPv6: "10.0.0.0/24"},
	} {
		must.ErrorContains(t, config.Validate(), want)
	}
}

func TestWatcherSignalsOnlyRealChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var polled, onDemand atomic.Value
		report := func(key string, value *atomic.Value) func(context.Context, bool) (Layer, error) {
			value.Store("1")
			return func(context.Context, bool) (Layer, error) {
				if value.Load() == "fail" {
					return Layer{}, errors.New("failed")
				}
				return Layer{Attributes: map[string]string{key: value.Load().(string)}}, nil
			}
		}
		w, err := newWatcher(Config{}, hclog.NewNullLogger(), []*source{
			{every: 1, run: report("polled", &polled)}, {run: report("on demand", &onDemand)},
		})
		must.NoError(t, err)
		go w.Run(t.Context())
		expect := func(signals int, polled, onDemand string) {
			t.Helper()
			time.Sleep(time.Second)
			synctest.Wait()
			must.Eq(t, signals, len(w.Changed()))
			must.Eq(t, map[string]string{"polled": polled, "on demand": onDemand}, w.Node().Attributes)
			if signals > 0 {
				<-w.Changed()
			}
		}
		w.Refresh()
		expect(0, "1", "1")
		polled.Store("2")
		onDemand.Store("2")
		expect(1, "2", "1")
		polled.Store("fail")
		expect(0, "2", "1")
		w.Refresh()
		expect(1, "2", "2")
	})
}
