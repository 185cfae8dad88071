package jobcheck

import (
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func checkServices(t *testing.T, services ...*structs.Service) ([]string, error) {
	job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{{
		Name: "g", Services: services, Networks: []*structs.NetworkResource{{DynamicPorts: []structs.Port{{Label: "http"}}}},
		Tasks: []*structs.Task{{Name: "t", Driver: "raw_exec", Config: map[string]any{"command": "true"}}},
	}}}
	job.Canonicalize()
	must.NoError(t, job.Validate())
	return runnable(job)
}

func TestServicesForConsulGetOneWarning(t *testing.T) {
	warnings, err := checkServices(t, &structs.Service{}, &structs.Service{Provider: "consul"}, &structs.Service{Provider: "nomad", EnableTagOverride: true})
	must.NoError(t, err)
	must.Len(t, 2, warnings)
	must.StrContains(t, warnings[0], "own registry")
	must.StrContains(t, warnings[1], `"enable_tag_override" setting has no effect`)
}

func TestServicesThatCannotWorkAreRefused(t *testing.T) {
	checked := func(port string, c structs.ServiceCheck) *structs.Service {
		c.Interval, c.Timeout = time.Second, time.Second
		return &structs.Service{PortLabel: port, Checks: []*structs.ServiceCheck{&c}}
	}
	for want, service := range map[string]*structs.Service{
		`has no port "https"`:   {PortLabel: "https"},
		`has no port "70000"`:   {PortLabel: "70000"},
		"an address of its own": {AddressMode: "alloc"},
		"move the service into": {AddressMode: "driver"},
		"remove one of them":    {AddressMode: "host", Address: "web.example"},
		"a weight must be":      {Weights: &structs.ServiceWeights{Passing: -1}},
		"needs a port":          checked("", structs.ServiceCheck{Type: "tcp"}),
		"name one with task":    checked("", structs.ServiceCheck{Type: "script", Command: "true"}),
		`names task "u"`:        checked("http", structs.ServiceCheck{Type: "tcp", TaskName: "u"}),
		"protocol must be":      checked("http", structs.ServiceCheck{Type: "http", Path: "/", Protocol: "ftp"}),
		"path must be relative": checked("http", structs.ServiceCheck{Type: "http", Path: "http://web.example/"}),
	} {
		_, err := checkServices(t, service)
		test.ErrorContains(t, err, want)
	}
}
