package scheduler_test

import (
	"testing"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// BenchmarkChange plans the first step of a change to 10,000 replicas that are spread over 100 racks.
func BenchmarkChange(b *testing.B) {
	version := func(index uint64, count int, env string) *structs.Job {
		job := jobOf(count, &structs.Spread{Attribute: "${meta.rack}"})
		job.JobModifyIndex = index
		job.TaskGroups[0].Update = &structs.UpdateStrategy{}
		job.TaskGroups[0].Tasks[0].Env = map[string]string{"V": env}
		job.Canonicalize()
		return job
	}
	cluster := rackedCluster(2000)
	first := scheduler.Schedule(cluster, scheduler.Request{Job: version(1, 10_000, "old")})
	cluster.Reserve(first)
	for _, alloc := range first.Place {
		alloc.ClientStatus, alloc.Rollout = structs.AllocClientRunning, nil
	}
	for name, job := range map[string]*structs.Job{"update": version(2, 10_000, "new"), "scale-down": version(2, 5000, "old")} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				scheduler.Schedule(cluster, scheduler.Request{Job: job, Allocs: first.Place, Limit: 1000})
			}
		})
	}
}
