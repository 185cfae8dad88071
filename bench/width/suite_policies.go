//go:build linux

package main

import (
	"context"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// policySuite has more and more network policies, each for a job of its own.
var policySuite = suite{
	name: "policies", small: 100, unit: "network policies", traits: berthOnly,
	build: func(b *bench) {
		b.addNodes(100)
		job := b.newJob(1)
		b.keep(rig.Placed, job)
		b.names = b.makeNames(b.size)
		b.names[0] = job.ID
		b.each(b.size, func(ctx context.Context, i int) error {
			route, body := networkPolicy(b.names[i])
			return b.send(ctx, route, body)
		})
	},
	rows: []row{
		{"http/all", linear, func(b *bench) { same(b, "policies", len(b.many(b.timeGet("network/policies"))), b.size) }},
		{"http/job", 0, func(b *bench) { b.mentions(b.timeGet("network/job/"+b.names[0]).Body, b.names[0]) }},
		{"cli/status", 0, func(b *bench) { b.mentions(b.timeCLI("network policy status %s", b.names[0]), "Covered Groups") }},
		{"cli/check", 0, func(b *bench) { b.mentions(b.timeCLI("network check %s %[1]s 80", b.names[0]), "Allowed") }},
		{"http/write", 0, writeNew(networkPolicy)},
	},
}

func networkPolicy(name string) (string, object) {
	return "network/policy/" + name, object{"Name": name, "Job": name, "Ingress": []object{{"Job": name, "Ports": []int{80}}}}
}
