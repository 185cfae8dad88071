package rpc

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

func TestOnlyNodesCountAgainstTheLimits(t *testing.T) {
	for _, limits := range []loadshed.Limits{{RPCConnsPerClient: 2}, {RPCConnsPerClient: loadshed.Off, Descriptors: 4}} {
		id, node := strings.Repeat("a", idLength), &Credentials{NodeID: "n"}
		var raft net.Listener
		address, _ := serve(t, "a", func(server *Server) {
			server.SetLimits(limits)
			raft = server.RaftListener(id)
		})
		beat := func(client *Client) error {
			_, err := Heartbeat.Call(t.Context(), client, node)
			return err
		}
		first, third := connect(t, address), connect(t, address)
		must.NoError(t, beat(first))
		must.NoError(t, beat(connect(t, address)))
		must.Error(t, beat(third))

		peer := NewPeerClient(address, nil)
		must.NoError(t, beat(peer))
		peer.Close()
		dialed, err := DialRaft(t.Context(), nil, address, id)
		must.NoError(t, err)
		accepted, err := raft.Accept()
		must.NoError(t, err)
		dialed.Close()
		accepted.Close()

		first.Close()
		admitted := wait.ErrorFunc(func() error { return beat(third) })
		must.Wait(t, wait.InitialSuccess(admitted, wait.Timeout(time.Minute), wait.Gap(time.Millisecond)))
	}
}

// piped returns both ends of a connection, and a server that a virtual clock can wait on.
func piped(t *testing.T) (near, far net.Conn, server *Server) {
	near, far = net.Pipe()
	t.Cleanup(func() { near.Close() })
	return near, far, NewServer(newHandoff(&net.TCPAddr{}), nil, hclog.NewNullLogger())
}

func TestHandshakeTimeout(t *testing.T) {
	for configured, want := range map[time.Duration]time.Duration{0: 10 * time.Second, time.Minute: time.Minute, loadshed.Off: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			near, far, server := piped(t)
			server.SetLimits(loadshed.Limits{RPCHandshakeTimeout: configured})
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			go func() { _, _ = near.Write([]byte{protocolVersion, purposeRaft}) }()
			start := time.Now()
			server.serveConn(ctx, far, func() {})
			must.Eq(t, want, time.Since(start))
		})
	}
}

func TestStalledCallsAreCutOffAndLongOnesAreNot(t *testing.T) {
	request, err := new(WatchRequest).MarshalMsg(msgp.AppendString(newFrame(), Watch.name))
	must.NoError(t, err)
	binary.BigEndian.PutUint32(request, uint32(len(request)-4))
	for sent, want := range map[int]time.Duration{len(request) - 1: loadshed.StallLimit, len(request): WatchTimeout + loadshed.StallLimit} {
		synctest.Test(t, func(t *testing.T) {
			near, far, server := piped(t)
			Watch.Handle(server, func(ctx context.Context, _ *Peer, _ *WatchRequest) (*Assignments, error) {
				time.Sleep(WatchTimeout)
				must.NoError(t, ctx.Err())
				return &Assignments{}, nil
			})
			go func() { _, _ = near.Write(append([]byte{streamCall}, request[:sent]...)) }()
			start := time.Now()
			server.serveStream(t.Context(), &Peer{}, far)
			must.Eq(t, want, time.Since(start))
		})
	}
}

// measuring notes the most that a reader was offered to fill.
type measuring struct{ most *int }

func (m measuring) Read(into []byte) (int, error) {
	*m.most = max(*m.most, cap(into))
	return 0, io.EOF
}

func TestAFrameGrowsAsItArrives(t *testing.T) {
	var most int
	_, err := readFrame(io.MultiReader(bytes.NewReader(binary.BigEndian.AppendUint32(nil, maxRequest)), measuring{&most}), maxRequest)
	must.Error(t, err)
	must.Between(t, 1, most, 1<<20)

	var sent bytes.Buffer
	payload := bytes.Repeat([]byte("abcdefg"), firstStep)
	must.NoError(t, writeFrame(&sent, append(newFrame(), payload...)))
	frame, err := readFrame(iotest.HalfReader(&sent), maxRequest)
	must.NoError(t, err)
	must.True(t, bytes.Equal(payload, frame))
}
