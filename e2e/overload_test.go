package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
	"golang.org/x/sync/errgroup"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// crowd is callers that ask again as soon as they have an answer.
type crowd struct {
	client  *http.Client
	written sync.Map // whether each path was acknowledged

	accepted, refusedWrites, refusedReads atomic.Int64
}

// ask reports whether a request was served. It is an error unless it was served or refused.
func (c *crowd) ask(method, path, body string) (bool, error) {
	request, err := http.NewRequest(method, "http://127.0.0.1:4646/v1/"+path, strings.NewReader(body))
	if err != nil {
		return false, err
	}
	answer, err := c.client.Do(request)
	if err != nil {
		return false, err
	}
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	refused := answer.StatusCode == http.StatusTooManyRequests && answer.Header.Get("Retry-After") != ""
	if answer.StatusCode != http.StatusOK && !refused {
		return false, fmt.Errorf("%s %s: %s: %s", method, path, answer.Status, text)
	}
	return !refused, err
}

func (c *crowd) write(path string) error {
	served, err := c.ask(http.MethodPut, "var/"+path, `{"Items": {"a": "b"}}`)
	c.written.Store(path, served)
	if served {
		c.accepted.Add(1)
	} else {
		c.refusedWrites.Add(1)
	}
	return err
}

func (c *crowd) list() error {
	served, err := c.ask(http.MethodGet, "nodes?resources=true", "")
	if !served {
		c.refusedReads.Add(1)
	}
	return err
}

func TestAnOverloadedServerKeepsItsNodesAndItsData(t *testing.T) {
	if !isolated(t) {
		return
	}
	const nodes, writers, readers, silenceAllowed = 100, 100, 50, 6 * time.Second
	here := localhost(t)
	here.wrapper = []string{testenv.Program(t, "prlimit"), "--nofile=1024"}
	a := newAgent(here, "-server")
	a.configure("limits", `
		server {
		  min_heartbeat_ttl = "1s"
		  heartbeat_grace   = "5s"
		}
		limits {
		  http_max_conns_per_client = 0
		  http_max_writes           = 2
		  http_max_costly_reads     = 1
		}`)
	a.start()
	fleet := a.spawn(program("berth"), "node", "simulate", "-servers", "127.0.0.1:4647", "-count", fmt.Sprint(nodes))
	eventuallyShows(t, "Nodes ready", fleet.output)

	c := &crowd{client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: writers + readers}}}
	ctx, disperse := context.WithCancel(t.Context())
	defer disperse()
	load, ctx := errgroup.WithContext(ctx)
	for caller := range writers + readers {
		load.Go(func() (err error) {
			for n := 0; ctx.Err() == nil && err == nil; n++ {
				if caller < writers {
					err = c.write(fmt.Sprintf("load/%d/%d", caller, n))
				} else {
					err = c.list()
				}
			}
			return err
		})
	}
	start := time.Now()
	eventually(t, func() error {
		answers(t, "127.0.0.1:4646/v1/agent/health", `"ok":true`)
		writes, reads := c.refusedWrites.Load(), c.refusedReads.Load()
		if ctx.Err() == nil && (time.Since(start) < silenceAllowed+2*time.Second || writes == 0 || reads == 0 || c.accepted.Load() == 0) {
			return fmt.Errorf("%d writes and %d reads were refused, and %d writes accepted", writes, reads, c.accepted.Load())
		}
		return nil
	})
	disperse()
	must.NoError(t, load.Wait())
	t.Logf("%d writes accepted; %d writes and %d reads refused", c.accepted.Load(), c.refusedWrites.Load(), c.refusedReads.Load())
	answers(t, "127.0.0.1:4646/v1/metrics?format=prometheus", fmt.Sprintf(`berth_limit_refused_total{limit="writes"} %v`, float64(c.refusedWrites.Load())))

	exhaustConnections(a)
	listed, _, err := a.api.Nodes().List(nil)
	must.NoError(t, err)
	must.Len(t, nodes, listed)
	for _, node := range listed {
		must.Eq(t, node.CreateIndex, node.ModifyIndex, must.Sprint("a node was marked down"))
	}
	must.StrNotContains(t, a.process.output(), "too many open files")

	a.kill()
	a.start()
	stored, _, err := a.api.Variables().List(&api.QueryOptions{Prefix: "load/"})
	must.NoError(t, err)
	must.Eq(t, int(c.accepted.Load()), len(stored))
	for _, variable := range stored {
		acknowledged, _ := c.written.Load(variable.Path)
		must.True(t, acknowledged == true, must.Sprint("a refused write was made: ", variable.Path))
	}
}

// exhaustConnections opens more connections than the agent has descriptors: first
// for requests that wait, which must leave room, and then to stay idle.
func exhaustConnections(a *agent) {
	t := a.t
	var held []net.Conn
	hold := func(path string) {
		for range 1100 {
			conn, err := net.Dial("tcp", "127.0.0.1:4646")
			must.NoError(t, err)
			held = append(held, conn)
			_, err = io.WriteString(conn, "GET "+path+" HTTP/1.1\r\nHost: localhost\r\n\r\n")
			must.NoError(t, err)
		}
	}
	hold("/v1/jobs?index=1000000000")
	answers(t, "127.0.0.1:4646/v1/jobs", "[]")
	hold("/v1/regions")
	answers(t, "127.0.0.1:4646/v1/metrics?format=prometheus", `berth_limit_used{limit="http_connections"} 256`)
	answers(t, "127.0.0.1:4646/v1/jobs", "this agent has the 256 connections that it allows")
	answers(t, "127.0.0.1:4646/v1/agent/health", `"ok":true`)
	a.berth("node", "simulate", "-servers", "127.0.0.1:4647", "-count", "1", "-passive")

	for _, conn := range held {
		conn.Close()
	}
	a.berth("var", "put", "afterwards", "a=b")
}
