package services

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// planned has the running task "t", and the port "http" at 192.0.2.1:20000, mapped to 80.
func planned(mode string, ofGroup, ofTask []*structs.Service, addresses ...string) planner {
	group := &structs.TaskGroup{Name: "g", Services: ofGroup, Tasks: []*structs.Task{{Name: "t", Services: ofTask}}}
	job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{group}}
	job.Canonicalize()
	status := runner.Status{
		Alloc: &structs.Allocation{ID: "a", Job: job, TaskGroup: "g", Ports: []structs.AllocatedPort{
			{Label: "http", Value: 20000, To: 80, HostIPs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}},
		}},
		Report: &structs.AllocReport{}, Group: group, Ready: true, Runs: map[string]runner.TaskRun{"t": {ID: "run"}},
	}
	if mode != structs.NetworkModeHost {
		status.NetworkNamespace, status.Report.Networks = "/ns", []structs.AllocNetwork{{Mode: mode}}
	}
	for _, address := range addresses {
		network := &status.Report.Networks[0]
		network.Addresses = append(network.Addresses, netip.MustParsePrefix(address))
	}
	return planner{
		status: status, nodeAddress: netip.MustParseAddr("192.0.2.9"), clusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")},
		interpolator:  func(task string) func(string) string { return strings.NewReplacer("${who}", task+"-env").Replace },
		driverAddress: func(string) (netip.Addr, error) { return netip.MustParseAddr("172.17.0.2"), nil },
	}
}

func TestAddresses(t *testing.T) {
	const four, six = "10.0.0.2/24", "fd00::2/64"
	for _, c := range []struct{ network, addresses, mode, port, want string }{
		{"host", "", "auto", "http", "192.0.2.1:20000"},
		{"host", "", "auto", "8080", "192.0.2.9:8080"},
		{"host", "", "auto", "", "192.0.2.9:0"},
		{"host", "", "driver", "8080", "172.17.0.2:8080"},
		{"host", "", "auto", "other", "no port"},
		{"bridge", four, "auto", "http", "192.0.2.1:20000"},
		{"bridge", "10.96.1.2/24", "auto", "http", "10.96.1.2:80 inside"},
		{"bridge", "10.96.1.2/24", "host", "http", "192.0.2.1:20000"},
		{"bridge", four, "auto", "8080", "10.0.0.2:8080 inside"},
		{"bridge", four, "alloc", "http", "10.0.0.2:80 inside"},
		{"bridge", four, "driver", "http", "10.0.0.2:80 inside"},
		{"bridge", four, "alloc_ipv6", "http", "no IPv6 address"},
		{"cni/a", six + " " + four, "auto", "http", "10.0.0.2:80 inside"},
		{"cni/a", four + " " + six, "alloc_ipv6", "http", "[fd00::2]:80 inside"},
		{"cni/a", six, "alloc", "http", "[fd00::2]:80 inside"},
		{"cni/a", four, "host", "http", "192.0.2.1:20000"},
		{"eni", four, "auto", "", "10.0.0.2:0 inside"},
	} {
		service := &structs.Service{AddressMode: c.mode, PortLabel: c.port, Checks: []*structs.ServiceCheck{{Type: "tcp"}}}
		o := planned(c.network, nil, []*structs.Service{service}, strings.Fields(c.addresses)...).offers()[0]
		if o.problem != nil {
			test.ErrorContains(t, o.problem, c.want)
			continue
		}
		want, inside := strings.CutSuffix(c.want, " inside")
		test.Eq(t, want, net.JoinHostPort(o.registration.Address, fmt.Sprint(o.registration.Port)), test.Sprint(c))
		test.Eq(t, want, net.JoinHostPort(o.checks[0].Host, fmt.Sprint(o.checks[0].Port)), test.Sprint(c))
		test.Eq(t, inside, o.checks[0].Inside, test.Sprint(c))
	}
}

func TestAContainerOnItsOwnNetworkIsCheckedAtItsPublishedPort(t *testing.T) {
	p := planned("host", nil, []*structs.Service{{PortLabel: "http", Checks: []*structs.ServiceCheck{{Type: "tcp"}, {Type: "tcp", AddressMode: "driver"}}}})
	p.status.Group.Tasks[0].Config = map[string]any{"network_mode": "backend", "port_map": []any{map[string]any{"http": 81.0}}}
	o := p.offers()[0]
	must.Eq(t, "172.17.0.2 81", fmt.Sprint(o.registration.Address, " ", o.registration.Port))
	must.Eq(t, "192.0.2.1 20000", fmt.Sprint(o.checks[0].Host, " ", o.checks[0].Port))
	must.Eq(t, "172.17.0.2 81", fmt.Sprint(o.checks[1].Host, " ", o.checks[1].Port))
}

func TestNamesTagsAndCanaries(t *testing.T) {
	p := planned("host", []*structs.Service{{Name: "${BASE}"}, {Name: "${BASE}"}, {Name: "${unset}"}}, []*structs.Service{{
		Name: "${who}", PortLabel: "http", Tags: []string{"${who}"}, CanaryTags: []string{"canary"}, Meta: map[string]string{"k": "${who}"},
	}})
	offers := p.offers()
	must.Eq(t, "_nomad-task-a-group-g-j-g-", offers[0].registration.ID)
	must.NotEq(t, offers[0].registration.ID, offers[1].registration.ID)
	must.ErrorContains(t, offers[2].problem, "set the variables")
	want := structs.ServiceRegistration{
		ID: "_nomad-task-a-t-t-env-http", ServiceName: "t-env", Tags: []string{"t-env"}, Meta: map[string]string{"k": "t-env"}, Address: "192.0.2.1", Port: 20000,
		Route: &structs.ServiceRoute{Host: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, HostPort: 20000},
	}
	must.Eq(t, want, offers[3].registration)
	p.status.Alloc.Rollout = &structs.Rollout{Canary: true}
	want.Tags = []string{"canary"}
	must.Eq(t, want, p.offers()[3].registration)
}

func TestPresence(t *testing.T) {
	p := planned("host", []*structs.Service{{}}, []*structs.Service{{}})
	statuses := func() (all []string) {
		for _, o := range p.offers() {
			if o.listed {
				all = append(all, o.registration.ServiceName+" "+(&service{offer: o}).currentStatus())
			}
		}
		return all
	}
	must.Eq(t, []string{"j-g passing", "j-g-t passing"}, statuses())
	p.status.Runs["t"] = runner.TaskRun{Stopping: true}
	must.SliceEmpty(t, statuses())
	delete(p.status.Runs, "t")
	must.Eq(t, []string{"j-g critical"}, statuses())
	p.status.Stopping = true
	must.SliceEmpty(t, statuses())
}

func TestGroupDelayWithdrawsTheGroupsServiceForAnyMainTask(t *testing.T) {
	p := planned("host", []*structs.Service{{}, {TaskName: "t"}}, nil)
	group := p.status.Group
	group.Tasks = append(group.Tasks, &structs.Task{Name: "other"},
		&structs.Task{Name: "side", Lifecycle: &structs.TaskLifecycle{Hook: "prestart", Sidecar: true}})
	listedWhile := func(restarting string) []bool {
		p.status.Runs = map[string]runner.TaskRun{"t": {}, "other": {}, "side": {}}
		p.status.Runs[restarting] = runner.TaskRun{Stopping: true}
		offers := p.offers()
		return []bool{offers[0].listed, offers[1].listed}
	}
	must.Eq(t, []bool{true, true}, listedWhile("other"))
	group.ShutdownDelay = time.Second
	must.Eq(t, []bool{false, true}, listedWhile("other"))
	must.Eq(t, []bool{false, false}, listedWhile("t"))
	must.Eq(t, []bool{true, true}, listedWhile("side"))
}

func TestChecksOfAConnectServiceTryLoopback(t *testing.T) {
	for _, c := range []struct {
		port, checkPort string
		proxy           *structs.ConsulProxy
		want            string
	}{
		{"http", "", nil, "127.0.0.1:80"},
		{"9001", "", &structs.ConsulProxy{LocalServiceAddress: "127.0.0.2", LocalServicePort: 9002}, "127.0.0.2:9002"},
		{"", "", &structs.ConsulProxy{LocalServicePort: 9002}, "127.0.0.1:9002"},
		{"9001", "http", nil, "invalid AddrPort"},
	} {
		service := &structs.Service{
			PortLabel: c.port, Checks: []*structs.ServiceCheck{{Type: "tcp", PortLabel: c.checkPort}},
			Connect: &structs.ConsulConnect{SidecarService: &structs.ConsulSidecarService{Proxy: c.proxy}},
		}
		o := planned("bridge", []*structs.Service{service}, nil, "10.0.0.2/24").offers()[0]
		must.NoError(t, o.problem)
		test.Eq(t, c.want, o.checks[0].Loopback.String(), test.Sprint(c))
		test.NonZero(t, o.registration.Route.OwnPort)
	}
}
