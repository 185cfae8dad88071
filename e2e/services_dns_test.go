package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

// resolver asks the agent's DNS listener, and nothing else.
func (a *agent) resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, a.address+":8600")
	}}
}

// resolves waits until a name stands for one address or, if want is empty, does not exist.
func (a *agent) resolves(name, want string) {
	a.t.Helper()
	if want == "" {
		want = "no such host"
	}
	eventuallyShows(a.t, want, func() string { return fmt.Sprint(a.resolver().LookupHost(a.t.Context(), name+".")) })
}

// fetchThroughDNS reads the page of one of a service's instances.
func (a *agent) fetchThroughDNS(name string) (string, error) {
	_, records, err := a.resolver().LookupSRV(a.t.Context(), "", "", name+".")
	if err != nil {
		return "", err
	}
	client := &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true, DialContext: (&net.Dialer{Resolver: a.resolver()}).DialContext}}
	response, err := client.Get(fmt.Sprintf("http://%s:%d", records[0].Target, records[0].Port))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered %s", response.Request.URL, response.Status)
	}
	return string(page), err
}

// requestSteadily fetches from a service, with no second tries, until end is called. That fails
// the test if any request failed, and returns how often each page was seen.
func (a *agent) requestSteadily(name string) (end func() map[string]int) {
	ctx, stop := context.WithCancel(a.t.Context())
	pages, failed := map[string]int{}, make(chan error, 1)
	go func() {
		defer close(failed)
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			page, err := a.fetchThroughDNS(name)
			if err != nil {
				failed <- fmt.Errorf("at %s: %w", time.Now().Format(time.StampMilli), err)
				return
			}
			pages[strings.TrimSpace(page)]++
		}
	}()
	return func() map[string]int {
		a.t.Helper()
		stop()
		must.NoError(a.t, <-failed)
		return pages
	}
}

func TestDNSOnServersAndClients(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 1)
	c.configure("dns", `dns { address = "0.0.0.0" }`)
	server, client := c.start().servers[0], c.clients[0]
	client.addRoutedNetwork("six", "fd00:6::/64", "")
	server.submit(job{name: "six", script: serveWeb("Hello"), group: "network {\nmode = \"cni/six\"\nport \"http\" { to = 8080 }\n}" + checkedService("six", "")})
	server.submit(job{name: "web", script: serveWeb("Hello"), group: dynamicHTTP +
		checkedService("web", `tags = ["blue"]`) + checkedService("sick", `|port = "1"`)})
	server.awaitInstances("sick", "critical")
	for _, a := range c.agents() {
		a.resolves("six.service.berth", "[fd00:6::2]")
		a.resolves("blue.web.service.consul", client.address)
		a.resolves("web.service.default.ns.berth", client.address)
		a.resolves("sick.service.berth", "")
		a.resolves("six.virtual.berth", "[fd42:6572:7468::1]")
	}

	server.kill()
	for until := time.Now().Add(2 * time.Second); time.Now().Before(until); time.Sleep(200 * time.Millisecond) {
		page, err := client.fetchThroughDNS("web.service.berth")
		must.NoError(t, err)
		must.StrContains(t, page, "Hello")
	}
}

func TestChecksPaceARolloutThatLosesNoRequest(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-dev")
	a.configure("dns", "dns {}")
	a.start()
	version := func(script, deadline string) job {
		return job{name: "web", count: 2, script: script, group: dynamicHTTP + checkedService("web", "tags = [\"live\"]\ncanary_tags = [\"canary\"]") + `
			shutdown_delay = "4s"
			update {
			  canary           = 1
			  auto_revert      = true
			  progress_deadline = "0s"
			  min_healthy_time = "200ms"
			  healthy_deadline = "` + deadline + `"
			}`}
	}
	a.submit(version(serveWeb("One"), "1m"))
	a.awaitInstances("web", "passing", "passing")

	endRequests := a.requestSteadily("web.service.berth")

	a.submit(version("sleep 0.5; "+serveWeb("Two"), "1m"))
	eventuallyShows(t, "Two", func() string { return fmt.Sprint(a.fetchThroughDNS("canary.web.service.berth")) })
	page, err := a.fetchThroughDNS("live.web.service.berth")
	must.NoError(t, err)
	must.StrContains(t, page, "One")
	deployment, _, err := a.api.Jobs().LatestDeployment("web", nil)
	must.NoError(t, err)
	eventually(t, func() error {
		_, _, err := a.api.Deployments().PromoteAll(deployment.ID, nil)
		return err
	})
	a.shows("successful", "deployment", "status", deployment.ID)
	a.resolves("canary.web.service.berth", "")

	a.submit(version("exec sleep 600", "1s"))
	eventuallyShows(t, "rolling back", func() string { return strings.ToLower(a.berth("deployment", "list")) })
	allocs := a.allocs("web")
	bad := allocs[slices.IndexFunc(allocs, func(alloc *api.AllocationListStub) bool { return alloc.JobVersion == 2 })]
	a.shows(`the http check of service "web" does not pass`, "alloc", "status", bad.ID)
	for _, i := range a.awaitInstances("web", "passing", "passing") {
		must.Eq(t, []string{"live"}, i.Tags)
		answers(t, i.endpoint(), "Two")
	}
	must.Positive(t, len(endRequests()))
}
