//go:build linux

package main

import (
	"fmt"

	"github.com/miekg/dns"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// serviceSuite has one service grow, on a real client.
var serviceSuite = suite{
	name: "services", small: 100, unit: "instances of a service",
	berthConfig: "dns { port = 8600 }",
	build: func(b *bench) {
		b.must(b.StartClient(b.ctx))
		b.names = b.makeNames(2)
		b.addInstances(b.names[0], b.size)
		b.addInstances(b.names[1], 2)
	},
	clear: stopAll,
	rows: []row{
		{"http/instances", linear, func(b *bench) { same(b, "instances", len(b.many(b.timeGet("service/"+b.names[0]))), b.size) }},
		{"http/instances-page", 0, func(b *bench) {
			same(b, "instances", len(b.many(b.timeGet("service/"+b.names[0]+"?per_page=5"))), min(5, b.size))
		}},
		{"http/choose-three", linear, func(b *bench) {
			same(b, "instances", len(b.many(b.timeGet(rig.With("service/"+b.names[0], "choose", "3|"+b.name())))), min(3, b.size))
		}},
		{"http/another-service", 0, func(b *bench) { same(b, "instances", len(b.many(b.timeGet("service/"+b.names[1]))), 2) }},
		{"http/virtual-address", berthOnly, func(b *bench) { b.mentions(b.timeGet("virtual-address/"+b.names[0]).Body, "245.66.") }},
		{"http/names", 0, func(b *bench) { b.mentions(b.timeGet("services").Body, b.names...) }},
		{"cli/service-info", linear, func(b *bench) { b.mentions(b.timeCLI("service info %s", b.names[0]), b.jobs[0].ID, instanceAddress(0)) }},
		{"dns/a", berthOnly, func(b *bench) { b.check(b.timeDNS("udp", b.names[0], dns.TypeA) >= min(10, b.size), "too few records") }},
		{"dns/srv", berthOnly, func(b *bench) { b.check(b.timeDNS("udp", b.names[0], dns.TypeSRV) > 0, "no records") }},
		{"dns/a-over-tcp", berthOnly | linear, func(b *bench) {
			b.check(b.timeDNS("tcp", b.names[0], dns.TypeA) >= min(1000, b.size), "too few records")
		}},
		{"dns/another-service", berthOnly, func(b *bench) { same(b, "records", b.timeDNS("udp", b.names[1], dns.TypeA), 2) }},
		{"dns/no-such-name", berthOnly, func(b *bench) { same(b, "records", b.timeDNS("udp", b.name(), dns.TypeA), 0) }},
		{"client/one-more-instance", linear | few, func(b *bench) { b.time(func() { b.addInstances(b.names[0], 1) }) }},
	},
}

func instanceAddress(i int) string { return fmt.Sprintf("10.7.%d.%d", i/250, 1+i%250) }

// addInstances runs tasks with up to 100 instances each, every one with its own address, and waits until all are listed.
func (b *bench) addInstances(service string, count int) {
	before := len(b.many(b.get("service/" + service)))
	for first := 0; first < count; first += 100 {
		var ports, services []object
		for i := first; i < min(count, first+100); i++ {
			label := fmt.Sprint("p", i)
			ports = append(ports, object{"Label": label})
			services = append(services, object{"Name": service, "Provider": "nomad", "PortLabel": label, "Address": instanceAddress(before + i)})
		}
		job := b.newJob(1)
		job.Group = object{"Networks": []object{{"Mode": "host", "DynamicPorts": ports}}, "Services": services}
		b.jobs = append(b.jobs, job)
		b.put("jobs", job.Request())
	}
	watch(b, "service/"+service, func(instances []struct{}) bool { return len(instances) == before+count })
}

// timeDNS returns the number of records in the answer.
func (b *bench) timeDNS(network, service string, kind uint16) int {
	question := new(dns.Msg).SetQuestion(service+".service.berth.", kind)
	var answer *dns.Msg
	var err error
	b.time(func() {
		answer, _, err = (&dns.Client{Net: network}).ExchangeContext(b.ctx, question, "127.0.0.1:8600")
	})
	b.must(err)
	b.check(answer.Rcode == dns.RcodeSuccess || answer.Rcode == dns.RcodeNameError, "%s", dns.RcodeToString[answer.Rcode])
	for _, record := range answer.Answer {
		same(b, "type of record", record.Header().Rrtype, kind)
	}
	return len(answer.Answer)
}

// stopAll ends the setting's tasks, which would outlive their agent.
func stopAll(b *bench) {
	for _, job := range b.jobs {
		b.delete("job/" + job.ID)
	}
	for _, job := range b.jobs {
		b.stopped(job)
	}
}
