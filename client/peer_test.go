//go:build linux

package client_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// peer is a server for one node, over the real protocol.
type peer struct {
	net.Listener
	t *testing.T

	mu            sync.Mutex
	changed       chan struct{}
	index         uint64
	conns         []net.Conn
	session       *rpc.Peer
	known         bool
	leaderless    bool
	registrations []rpc.RegisterRequest
	heartbeats    int
	tokens        int // signed so far
	keyless       error
	silent        bool
	servers       []string
	refusals      int
	allocs        map[string]*structs.Allocation
	reports       map[string]structs.AllocReport
	claims        map[string]structs.DataClaim
	reviews       int
	sources       map[string]rpc.DiskSource // by the successor
}

func newPeer(t *testing.T) *peer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	p := &peer{
		Listener: listener, t: t, changed: make(chan struct{}), index: 1,
		allocs: map[string]*structs.Allocation{}, reports: map[string]structs.AllocReport{},
		claims: map[string]structs.DataClaim{}, sources: map[string]rpc.DiskSource{},
	}
	server := rpc.NewServer(p, nil, hclog.NewNullLogger())
	rpc.Register.Handle(server, func(ctx context.Context, from *rpc.Peer, request *rpc.RegisterRequest) (*rpc.Lease, error) {
		p.edit(func() { p.known = true })
		return p.lease(ctx), p.admit(from, func() { p.registrations = append(p.registrations, *request) })
	})
	rpc.Heartbeat.Handle(server, func(ctx context.Context, from *rpc.Peer, _ *rpc.Credentials) (*rpc.Lease, error) {
		return p.lease(ctx), p.admit(from, func() { p.heartbeats++ })
	})
	rpc.Report.Handle(server, func(_ context.Context, from *rpc.Peer, request *rpc.ReportRequest) (*rpc.Empty, error) {
		return &rpc.Empty{}, p.admit(from, func() {
			for _, report := range request.Reports {
				p.reports[report.ID] = report
			}
		})
	})
	rpc.Watch.Handle(server, p.watch)
	rpc.ReviewEnded.Handle(server, p.review)
	rpc.FindDisk.Handle(server, func(_ context.Context, from *rpc.Peer, request *rpc.DiskRequest) (*rpc.DiskSource, error) {
		source := new(rpc.DiskSource)
		return source, p.admit(from, func() { *source = p.sources[request.AllocID] })
	})
	rpc.SignIdentities.Handle(server, p.sign)
	t.Cleanup(background(server.Serve))
	return p
}

func (p *peer) lease(ctx context.Context) *rpc.Lease {
	p.mu.Lock()
	lease, silent := &rpc.Lease{TTLMillis: 200, Region: "global", Servers: p.servers}, p.silent
	p.mu.Unlock()
	if silent {
		<-ctx.Done()
	}
	return lease
}

func (p *peer) sign(_ context.Context, from *rpc.Peer, request *rpc.SignRequest) (*rpc.Tokens, error) {
	tokens := &rpc.Tokens{ByName: map[string]string{}}
	var keyless error
	err := p.admit(from, func() {
		keyless = p.keyless
		if keyless != nil {
			p.refusals++
			return
		}
		for _, name := range request.Names {
			p.tokens++
			tokens.ByName[name] = fmt.Sprintf("eyJh.eyJ%s.%d", name, p.tokens)
		}
	})
	return tokens, cmp.Or(err, keyless)
}

func (p *peer) review(_ context.Context, from *rpc.Peer, request *rpc.EndedRequest) (*rpc.Ended, error) {
	answer := &rpc.Ended{Listed: map[string]structs.DataClaim{}}
	return answer, p.admit(from, func() {
		p.reviews++
		for _, id := range request.IDs {
			if p.allocs[id] != nil {
				answer.Listed[id] = p.claims[id]
			}
		}
	})
}

// forget is the servers' garbage collection.
func (p *peer) forget(alloc *structs.Allocation) { p.edit(func() { delete(p.allocs, alloc.ID) }) }

func (p *peer) claim(alloc *structs.Allocation, claim structs.DataClaim) {
	p.edit(func() { p.claims[alloc.ID] = claim })
}

func (p *peer) Accept() (net.Conn, error) {
	conn, err := p.Listener.Accept()
	if err == nil {
		p.edit(func() { p.conns = append(p.conns, conn) })
	}
	return conn, err
}

func (p *peer) dropConnections() {
	p.edit(func() {
		for _, conn := range p.conns {
			conn.Close()
		}
	})
}

// background runs a function until the returned one is called.
func background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (p *peer) admit(from *rpc.Peer, serve func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.leaderless:
		p.refusals++
		return errkind.New(errkind.Unavailable, "no leader")
	case !p.known:
		return errkind.New(errkind.NotFound, "unknown node")
	}
	p.session = from
	serve()
	return nil
}

func (p *peer) watch(ctx context.Context, from *rpc.Peer, request *rpc.WatchRequest) (*rpc.Assignments, error) {
	for {
		var changed chan struct{}
		answer := &rpc.Assignments{Complete: request.After == 0}
		err := p.admit(from, func() {
			answer.Index = p.index
			changed = p.changed
			for id, alloc := range p.allocs {
				if alloc.AllocModifyIndex > request.After && !p.reports[id].Vacated {
					answer.Add(alloc)
				}
			}
		})
		if err != nil || answer.Complete || len(answer.Allocs) > 0 {
			return answer, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (p *peer) edit(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	close(p.changed)
	p.changed = make(chan struct{})
}

// assign sends the allocation, even if it has been released.
func (p *peer) assign(alloc *structs.Allocation) {
	p.edit(func() {
		p.index++
		sent := *alloc
		sent.AllocModifyIndex = p.index
		p.allocs[alloc.ID] = &sent
		delete(p.reports, alloc.ID)
	})
}

func (p *peer) stopAlloc(alloc *structs.Allocation) structs.AllocReport {
	p.t.Helper()
	alloc.DesiredStatus = structs.AllocDesiredStop
	p.assign(alloc)
	return p.released(alloc)
}

func (p *peer) until(what string, holds func() bool) {
	p.t.Helper()
	eventually(p.t, what, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return holds()
	})
}

func (p *peer) await(alloc *structs.Allocation, what string, holds func(structs.AllocReport) bool) (report structs.AllocReport) {
	p.t.Helper()
	defer func() {
		if p.t.Failed() {
			for name, state := range report.TaskStates {
				for _, event := range state.Events {
					p.t.Logf("%s: %s: %s", name, event.Type, event.DisplayMessage)
				}
			}
		}
	}()
	p.until(what, func() (ok bool) {
		report, ok = p.reports[alloc.ID]
		return ok && holds(report)
	})
	return report
}

func (p *peer) running(alloc *structs.Allocation) structs.AllocReport {
	p.t.Helper()
	return p.await(alloc, "the allocation runs", func(r structs.AllocReport) bool { return r.ClientStatus == structs.AllocClientRunning })
}

func (p *peer) released(alloc *structs.Allocation) structs.AllocReport {
	p.t.Helper()
	return p.await(alloc, "the allocation is released", func(r structs.AllocReport) bool { return r.Vacated })
}

// request reaches the node's routes as a server does.
func (p *peer) request(path string) (*http.Response, error) { return p.http().Get(nodeRoutes + path) }

const nodeRoutes = "http://node/v1/client/"

func (p *peer) http() *http.Client {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.session == nil {
			return nil, errors.New("the node is not connected")
		}
		return p.session.DialHTTP()
	}}
	return &http.Client{Transport: transport, Timeout: patience}
}

const patience = time.Minute

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
