//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

const (
	plugin      = "files"
	poolNetwork = "cni/backend"
	volumes     = "volumes?type=csi"
)

// storageSuite has more and more volumes and, on Berth, address pools and addresses in use.
var storageSuite = suite{
	name: "storage", small: 100, unit: "volumes and held addresses",
	build: func(b *bench) {
		b.nodes = rig.Nodes(100, b.options.seed)
		for i := range b.nodes {
			node := &b.nodes[i]
			node.CSINodePlugins = object{plugin: object{"PluginID": plugin, "AllocID": node.ID, "Healthy": true, "NodeInfo": object{"ID": node.Name, "MaxVolumes": 1000}}}
			if b.System.Name != rig.Nomad {
				node.NodeResources.Networks = append(node.NodeResources.Networks, object{"Mode": poolNetwork, "TakesAddresses": true, "NeedsAddresses": true})
			}
		}
		b.must(b.AddPassive(b.ctx, b.nodes))
		b.names = b.makeNames(b.size)
		b.each(b.size, func(ctx context.Context, i int) error {
			route, body := volume(b.names[i])
			return b.send(ctx, route, body)
		})
		b.expect(volumes, b.size)
		if b.System.Name != rig.Nomad {
			b.put(addressPool("backend", 200))
			b.keep(rig.Placed, b.addressed(b.size))
		}
	},
	rows: slices.Concat(list{name: "volumes", route: volumes}.rows(), []row{
		{"http/volumes-page", 0, list{route: volumes}.nextPage},
		{"http/volume", 0, readOne(volumes, "volume/csi/")},
		{"http/plugin", 0, func(b *bench) {
			same(b, "healthy nodes", decode[struct{ NodesHealthy int }](b, b.timeGet("plugin/csi/"+plugin)).NodesHealthy, len(b.nodes))
		}},
		{"cli/volume-status-all", linear, showAll(volumes, "volume status -type csi")},
		{"http/pools", berthOnly, func(b *bench) { b.sameKeys(b.timeGet("ipam/pools"), []string{"backend"}) }},
		{"http/claims-all", berthOnly | linear, func(b *bench) { same(b, "claims", len(b.many(b.timeGet("ipam/claims"))), b.size) }},
		{"web/claims-page", berthOnly, func(b *bench) {
			page := b.timeGet(rig.With("ipam/claims?namespace=*&pool=backend&per_page=20", "filter", "State != waiting"))
			same(b, "claims", len(b.many(page)), min(20, b.size))
		}},
		{"cli/pool-status", berthOnly | linear, func(b *bench) { b.mentions(b.timeCLI("ipam pool status backend"), "10.200.") }},
		{"http/volume-write", 0, writeNew(volume)},
		{"http/pool-write", berthOnly, writeNew(func(name string) (string, object) { return addressPool(name, 201) })},
		{"http/register-with-a-volume", 0, func(b *bench) {
			job := b.newJob(1)
			job.Group = object{"Volumes": object{"data": object{
				"Name": "data", "Type": "csi", "Source": pick(b, b.names), "AccessMode": accessMode, "AttachmentMode": "file-system",
			}}}
			b.timePlacing(job)
		}},
		{"http/register-with-addresses", berthOnly, func(b *bench) {
			job := b.addressed(3)
			b.timePlacing(job)
			same(b, "claims", len(b.many(b.get("ipam/claims?job="+job.ID))), 3)
		}},
	}),
}

const accessMode = "multi-node-multi-writer"

func volume(name string) (string, object) {
	return "volume/csi/" + name, object{"Volumes": []object{{
		"ID": name, "Name": name, "Namespace": "default", "PluginID": plugin, "ExternalID": name,
		"RequestedCapabilities": []object{{"AccessMode": accessMode, "AttachmentMode": "file-system"}},
	}}}
}

func addressPool(name string, subnet int) (string, object) {
	return "ipam/pool/" + name, object{"Name": name, "Network": poolNetwork, "Addresses": []string{fmt.Sprintf("10.%d.0.0/16", subnet)}, "Prefix": 16}
}

func (b *bench) addressed(count int) rig.Job {
	job := b.newJob(count)
	job.Group = object{"Networks": []object{{"Mode": poolNetwork}}}
	return job
}
