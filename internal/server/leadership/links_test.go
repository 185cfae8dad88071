package leadership

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

func TestCallOutlastsALeaderThatWasOnlyOutOfSight(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	server, address := rpc.NewServer(listener, nil, hclog.NewNullLogger()), listener.Addr().String()
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx) })
	defer serving.Wait()
	defer stop()

	var published *rpc.Client
	l := links{publish: func(link *rpc.Client) { published = link }}
	defer l.close()
	see := func(leader string) {
		l.follow("")
		must.Nil(t, published)
		l.follow(leader)
		l.closeRetired()
		l.closing.Wait()
	}
	see(address)
	call, err := published.DialHTTP(ctx)
	must.NoError(t, err)
	served, err := server.HTTPListener().Accept()
	must.NoError(t, err)

	see(address)
	_, err = io.WriteString(served, "!")
	must.NoError(t, err)
	_, err = call.Read(make([]byte, 1))
	must.NoError(t, err)

	see("127.0.0.1:1") // never dialled
	_, err = call.Read(make([]byte, 1))
	must.Error(t, err, must.Sprint("another leader cuts the call off"))
}
