package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
)

// instance is a registration with Berth's additions.
type instance struct {
	api.ServiceRegistration
	Status string
	Meta   map[string]string
}

func (i instance) endpoint() string { return net.JoinHostPort(i.Address, fmt.Sprint(i.Port)) }

// awaitInstances waits until a service has one instance for each status, in any order if they are alike.
func (a *agent) awaitInstances(name string, statuses ...string) (found []instance) {
	a.t.Helper()
	eventually(a.t, func() error {
		found = nil
		if _, err := a.api.Raw().Query("/v1/service/"+name, &found, nil); err != nil {
			return err
		}
		var seen []string
		for _, i := range found {
			seen = append(seen, i.Status)
		}
		if fmt.Sprint(seen) != fmt.Sprint(statuses) {
			return fmt.Errorf("the instances of %s are %v, not %v", name, seen, statuses)
		}
		return nil
	})
	return found
}

// checkedService is a service block with an http check. Further settings of the check follow a "|".
func checkedService(name, settings string) string {
	service, check, _ := strings.Cut(settings, "|")
	return fmt.Sprintf(`
	service {
	  name     = %q
	  provider = "nomad"
	  port     = "http"
	  %s
	  check {
	    type     = "http"
	    path     = "/"
	    interval = "1s"
	    timeout  = "10s"
	    %s
	  }
	}
	`, name, service, check)
}

const (
	dynamicHTTP = "network {\nport \"http\" {}\n}"
	// switchedPort is where healthSwitch answers.
	switchedPort = `port = "9099"`
)

// healthSwitch answers checks with the status code that it is given.
func healthSwitch(t *testing.T, code int32) *atomic.Int32 {
	current := new(atomic.Int32)
	current.Store(code)
	listener, err := net.Listen("tcp", "127.0.0.1:9099")
	must.NoError(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "as switched", int(current.Load()))
	})}
	go server.Serve(listener) //nolint:errcheck // it ends with the test
	t.Cleanup(func() { server.Close() })
	return current
}

func TestServicesFromBothCLIs(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	web := job{name: "web", count: 2, script: serveWeb("Hello"), group: dynamicHTTP +
		checkedService("web", `tags = ["v1", "n${NOMAD_ALLOC_INDEX}"]`+"\n"+`meta { dc = "${node.datacenter}" }`) + `service { name = "${JOB}-old" }`}
	must.Eq(t, 1, strings.Count(a.berth("job", "run", "-detach", a.file(web)), "Berth's own registry"))
	instances := a.awaitInstances("web", "passing", "passing")
	a.awaitInstances("web-old", "passing", "passing")
	must.Eq(t, map[string]string{"dc": "dc1"}, instances[0].Meta)
	answers(t, instances[0].endpoint(), "Hello")

	a.shows("Virtual Addresses = 245.66.0.", "service", "info", "web")
	for _, cli := range []string{nomad, program("berth")} {
		must.StrContains(t, a.succeed(cli, "service", "list"), "[n0,n1,v1]")
		must.StrContains(t, a.succeed(cli, "service", "info", "web"), instances[1].endpoint())
		must.StrContains(t, a.succeed(cli, "service", "info", "-verbose", "web"), instances[1].ID)
		must.StrContains(t, a.succeed(cli, "alloc", "checks", instances[0].AllocID), "200 OK")
		must.StrContains(t, a.succeed(cli, "alloc", "status", instances[0].AllocID), "healthiness  success")
	}
	ofJob, _, err := a.api.Jobs().Services("web", nil)
	must.NoError(t, err)
	must.Len(t, 4, ofJob)
	ofAlloc, _, err := a.api.Allocations().Services(instances[0].AllocID, nil)
	must.NoError(t, err)
	must.Len(t, 2, ofAlloc)
	var chosen []instance
	_, err = a.api.Raw().Query("/v1/service/web?"+url.Values{"choose": {"1|key"}, "filter": {`"n1" in Tags`}}.Encode(), &chosen, nil)
	must.NoError(t, err)
	must.Len(t, 1, chosen)
	must.SliceContains(t, chosen[0].Tags, "n1")

	a.succeed(nomad, "service", "delete", "web", instances[0].ID)
	a.berth("service", "delete", "web", instances[1].ID)
	a.awaitInstances("web")
	a.stop("web")
	must.StrContains(t, a.berth("service", "list"), "No service registrations found")
}

func TestServiceAddressModes(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.addRoutedNetwork("six", "fd00:6::/64", "")
	// The host has no address on this one, so a check gets through only from inside.
	writeFile(t, a.path("cni", "apart.conflist"), `{"cniVersion": "1.0.0", "name": "apart", "plugins": [{"type": "bridge", "bridge": "br-apart",
		"ipam": {"type": "host-local", "ranges": [[{"subnet": "10.61.0.0/24"}], [{"subnet": "fd00:7::/64"}]]}}]}`)
	on := func(mode string) string {
		return fmt.Sprintf("network {\nmode = %q\nport \"http\" { to = 8080 }\n}", mode)
	}
	everywhere := "NOMAD_ALLOC_ADDR_http=:8080 " + serveWeb("Hello")
	a.submit(job{name: "six", script: serveWeb("Hello"), group: on("cni/six") + checkedService("six", "")})
	a.submit(job{name: "apart", script: everywhere, group: on("cni/apart") +
		checkedService("apart", "") + checkedService("apart6", `address_mode = "alloc_ipv6"`)})
	a.submit(job{name: "bridged", script: everywhere, group: on("bridge") + checkedService("mapped", "") +
		checkedService("inner", `address_mode = "alloc"`) + checkedService("named", `address = "web.example"|address_mode = "host"`) +
		checkedService("lacking", `address_mode = "alloc_ipv6"`)})

	bridged := a.await("bridged", "running", 1)[0]
	for name, want := range map[string]string{
		"six": "[fd00:6::2]:8080", "apart": "10.61.0.2:8080", "apart6": "[fd00:7::2]:8080",
		"mapped": hostPort(bridged), "inner": bridged.NetworkStatus.Address + ":8080",
		"named": strings.Replace(hostPort(bridged), "127.0.0.1", "web.example", 1),
	} {
		must.Eq(t, want, a.awaitInstances(name, "passing")[0].endpoint())
	}
	a.shows("[fd00:6::2]:8080", "service", "info", "six")
	a.shows("has no IPv6 address", "alloc", "checks", bridged.ID)
	a.awaitInstances("lacking")
}

func TestAFailingCheckMarksTheServiceAndRestartsItsTask(t *testing.T) {
	if !isolated(t) {
		return
	}
	a, health := devAgent(t), healthSwitch(t, http.StatusOK)
	a.submit(job{name: "web", group: dynamicHTTP + checkedService("web", "|"+switchedPort)})
	id := a.awaitInstances("web", "passing")[0].AllocID
	health.Store(http.StatusTooManyRequests)
	a.awaitInstances("web", "warning")
	health.Store(http.StatusInternalServerError)
	a.awaitInstances("web", "critical")
	a.shows("as switched", "alloc", "checks", id)
	a.shows("No service registrations", "service", "info", "-passing", "web")

	a.submit(job{name: "frail", group: dynamicHTTP + checkedService("frail", "check_restart { limit = 2 }|"+switchedPort) +
		"restart {\nattempts = 1\ndelay = \"0s\"\n}\nreschedule {\nattempts = 0\nunlimited = false\n}"})
	failed := a.await("frail", "failed", 1)[0]
	must.Eq(t, 1, failed.TaskStates["t"].Restarts)
	a.shows("healthcheck: check", "alloc", "status", failed.ID)
	a.awaitInstances("frail")
	must.Zero(t, a.await("web", "running", 1)[0].TaskStates["t"].Restarts)
}

func TestAServiceIsWithdrawnBeforeItsShutdownDelay(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.submit(job{name: "web", script: serveWeb("Hello"), group: "shutdown_delay = \"1h\"\n" + dynamicHTTP + checkedService("web", "")})
	served := a.awaitInstances("web", "passing")[0]
	a.berth("job", "stop", "-detach", "-yes", "web")
	a.awaitInstances("web")
	a.shows("shutdown_delay", "alloc", "status", served.AllocID)
	answers(t, served.endpoint(), "Hello")
	a.berth("alloc", "stop", "-detach", "-no-shutdown-delay", served.AllocID)
}

func TestServicesOutliveTheAgentAndReturnAfterARestore(t *testing.T) {
	if !isolated(t) {
		return
	}
	a, health := lastingAgent(t), healthSwitch(t, http.StatusOK)
	a.submit(job{name: "web", group: dynamicHTTP + checkedService("web", "|success_before_passing = 2\n"+switchedPort)})
	before := a.awaitInstances("web", "passing")[0]
	a.berth("operator", "snapshot", "save", a.path("passing.snap"))

	a.kill()
	a.start().shows("success", "alloc", "checks", before.AllocID)
	must.Eq(t, before, a.awaitInstances("web", "passing")[0])

	health.Store(http.StatusInternalServerError)
	a.awaitInstances("web", "critical")
	a.berth("operator", "snapshot", "restore", a.path("passing.snap"))
	a.awaitInstances("web", "critical")
}

func TestASilentNodesServicesGoAndReturnWithIt(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 1)
	c.configure("leases", quickLoss)
	server, client := c.start().servers[0], c.clients[0]
	server.submit(job{name: "web", script: serveWeb("Hello"), group: "disconnect {\nlost_after = \"1h\"\nreplace = false\n}\n" +
		dynamicHTTP + checkedService("web", "")})
	before := server.awaitInstances("web", "passing")[0]
	c.isolate(client)
	server.awaitInstances("web")
	client.heal()
	must.Eq(t, before.ID, server.awaitInstances("web", "passing")[0].ID)
}

func TestATasksServiceFollowsUpdatesInPlace(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	run := func(service string) {
		text := job{name: "web", script: serveWeb("Hello"), group: dynamicHTTP + "\nupdate { min_healthy_time = \"0s\" }"}.String()
		a.berth("job", "run", "-detach", writeFile(t, a.path("web.nomad.hcl"), strings.Replace(text, "resources {", service+"resources {", 1)))
	}
	run(checkedService("web", `tags = ["${NOMAD_TASK_NAME}"]`))
	first := a.awaitInstances("web", "passing")[0]
	must.Eq(t, []string{"t"}, first.Tags)

	run(checkedService("web", `tags = ["new"]|method = "HEAD"`))
	a.shows("[new]", "service", "info", "web")
	second := a.awaitInstances("web", "passing")[0]
	must.Eq(t, first.CreateIndex, second.CreateIndex)
	a.shows("HTTP HEAD", "alloc", "checks", first.AllocID)

	run("")
	a.awaitInstances("web")
	must.Eq(t, first.AllocID, a.await("web", "running", 1)[0].ID)
}

func TestAContainersAddressAndAScriptCheckInsideIt(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(newHost(t, 1), "-dev", "-bind", "0.0.0.0", "-insecure", "-network-interface", "eth0")
	daemon := a.withDocker("")
	services := checkedService("direct", `address_mode = "driver"|address_mode = "driver"`) + `service {
	  name = "scripted"
	  check {
	    type     = "script"
	    command  = "sh"
	    args     = ["-c", "cat /mark; exit 1"]
	    interval = "1s"
	    timeout  = "30s"
	  }
	}
	`
	task := containerTask("web", dockertest.Image, serveMark, `ports = ["http"]`)
	alloc := a.start().runGroup("web", "network {\nport \"http\" { to = 8080 }\n}", strings.Replace(task, "resources {", services+"resources {", 1))

	container := strings.TrimSpace(daemon.Docker("ps", "--quiet"))
	address := strings.TrimSpace(daemon.Docker("inspect", "--format", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", container))
	must.Eq(t, address+":8080", a.awaitInstances("direct", "passing")[0].endpoint())
	a.awaitInstances("scripted", "warning")
	a.shows("exit code 1: "+dockertest.Image, "alloc", "checks", alloc.ID)
}
