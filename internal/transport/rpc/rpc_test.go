package rpc

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// serve starts a server whose Heartbeat answers with its name.
func serve(t *testing.T, name string, more func(*Server)) (address string, stop func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	server := NewServer(listener, nil, hclog.NewNullLogger())
	Heartbeat.Handle(server, func(_ context.Context, _ *Peer, credentials *Credentials) (*Lease, error) {
		if credentials.NodeID == "" {
			return nil, errkind.New(errkind.NotFound, "who?")
		}
		return &Lease{Region: name}, nil
	})
	if more != nil {
		more(server)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx) })
	stop = func() { cancel(); serving.Wait() }
	t.Cleanup(stop)
	return listener.Addr().String(), stop
}

func connect(t *testing.T, servers ...string) *Client {
	client := NewClient(servers, nil)
	t.Cleanup(func() { client.Close() })
	return client
}

func TestRefusalsKeepTheirKind(t *testing.T) {
	address, _ := serve(t, "a", nil)
	client := connect(t, address)
	_, err := Heartbeat.Call(t.Context(), client, &Credentials{})
	must.EqError(t, err, "who?")
	must.Eq(t, errkind.NotFound, errkind.KindOf(err))
	_, err = Report.Call(t.Context(), client, &ReportRequest{})
	must.ErrorContains(t, err, `no method "Node.Report"`)
}

func TestClientMovesToAnotherServer(t *testing.T) {
	a, stopA := serve(t, "a", nil)
	b, stopB := serve(t, "b", nil)
	client, node := connect(t, a, b), &Credentials{NodeID: "n"}
	first, err := Heartbeat.Call(t.Context(), client, node)
	must.NoError(t, err)
	map[string]func(){"a": stopA, "b": stopB}[first.Region]()

	second, err := Heartbeat.Call(t.Context(), client, node)
	if err != nil { // the call may be what notices the loss
		must.Eq(t, errkind.Unavailable, errkind.KindOf(err))
		second, err = Heartbeat.Call(t.Context(), client, node)
	}
	must.NoError(t, err)
	must.NotEq(t, first.Region, second.Region)
}

func TestWatchLinksJobsAndCanBeGivenUp(t *testing.T) {
	job, blocked := &structs.Job{ID: "web", JobModifyIndex: 7}, make(chan struct{})
	address, _ := serve(t, "a", func(server *Server) {
		Watch.Handle(server, func(ctx context.Context, _ *Peer, request *WatchRequest) (*Assignments, error) {
			if request.After > 0 {
				close(blocked)
				<-ctx.Done()
			}
			answer := &Assignments{}
			for range 2 {
				answer.Add(&structs.Allocation{JobID: "web", JobModifyIndex: 7, Job: job})
			}
			return answer, nil
		})
	})
	client := connect(t, address)
	answer, err := WatchAssignments(t.Context(), client, &WatchRequest{})
	must.NoError(t, err)
	must.Len(t, 1, answer.Jobs)
	must.EqOp(t, answer.Jobs[0], answer.Allocs[1].Job)

	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-blocked; cancel() }()
	_, err = WatchAssignments(ctx, client, &WatchRequest{After: 1})
	must.ErrorIs(t, err, context.Canceled)
}

func TestServerReachesBackOverTheSession(t *testing.T) {
	peers := make(chan *Peer, 1)
	address, _ := serve(t, "a", func(server *Server) {
		Register.Handle(server, func(_ context.Context, peer *Peer, _ *RegisterRequest) (*Lease, error) {
			peers <- peer
			return &Lease{}, nil
		})
	})
	client := connect(t, address)
	_, err := Register.Call(t.Context(), client, &RegisterRequest{})
	must.NoError(t, err)
	out, err := (<-peers).DialHTTP()
	must.NoError(t, err)
	_, err = io.WriteString(out, "hello")
	must.NoError(t, err)
	out.Close()

	in, err := client.HTTPListener().Accept()
	must.NoError(t, err)
	text, err := io.ReadAll(in)
	must.NoError(t, err)
	must.Eq(t, "hello", string(text))
}

func TestALengthThatTheMessageCannotHoldIsRefused(t *testing.T) {
	huge := msgp.AppendArrayHeader(msgp.AppendString(msgp.AppendMapHeader(nil, 1), "Reports"), 1<<31)
	must.Error(t, decode(huge, &ReportRequest{}))
}

// slowlyClosing ends Accept before its port is free, as a real listener can.
type slowlyClosing struct {
	net.Listener
	free atomic.Bool
}

func (l *slowlyClosing) Close() error {
	defer l.free.Store(true)
	defer time.Sleep(20 * time.Millisecond)
	return l.Listener.Close()
}

func TestThePortIsFreeOnceServeReturns(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	slow := &slowlyClosing{Listener: listener}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	NewServer(slow, nil, hclog.NewNullLogger()).Serve(ctx)
	must.True(t, slow.free.Load())
}
