package structs

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestOnlyNomadsOwnConstraintsAreDropped(t *testing.T) {
	consul := Constraint{"${attr.consul.version}", ">= 1.8.0", "semver"}
	firewall := Constraint{"${attr.plugins.cni.version.firewall}", ">= 0.4.0", "semver"}
	discovery := Constraint{"${attr.nomad.service_discovery}", "true", "="}
	signals := Constraint{"${attr.os.signals}", "SIGHUP,sigusr1", "set_contains"}
	partition := Constraint{"${attr.consul.partition}", "blue", "="}
	remains := func(constraint Constraint, hasCauses bool) (inJob, inGroup, inTask int) {
		task := &Task{Constraints: []*Constraint{new(constraint)}}
		group := &TaskGroup{Constraints: []*Constraint{new(constraint)}, Tasks: []*Task{task}}
		if hasCauses {
			group.Networks = []*NetworkResource{{Mode: NetworkModeBridge}}
			group.Services = []*Service{{Provider: "nomad"}}
			group.Consul = &Consul{Partition: "blue"}
			task.Services = []*Service{{}}
			task.KillSignal = "sigusr1"
			task.Templates = []*Template{{ChangeSignal: "sighup"}}
		}
		job := &Job{Constraints: []*Constraint{new(constraint)}, TaskGroups: []*TaskGroup{group}}
		job.Canonicalize()
		job.DropImpliedConstraints()
		return len(job.Constraints), len(group.Constraints), len(task.Constraints)
	}
	expect := func(constraint Constraint, hasCauses bool, want int) {
		inJob, inGroup, inTask := remains(constraint, hasCauses)
		must.Eq(t, []int{1, want, want}, []int{inJob, inGroup, inTask}, must.Sprint(constraint, hasCauses))
	}
	for _, implied := range []Constraint{consul, firewall, discovery, signals, partition} {
		expect(implied, true, 0)
		expect(implied, false, 1)
	}
	for _, own := range []Constraint{
		{consul.LTarget, ">= 1.15.0", "semver"}, {firewall.LTarget, ">= 1.5.0", "semver"},
		{discovery.LTarget, "true", "!="}, {signals.LTarget, "SIGHUP,SIGPWR", "set_contains"},
	} {
		expect(own, true, 1)
	}
}
