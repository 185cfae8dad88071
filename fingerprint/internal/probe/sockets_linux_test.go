package probe

import (
	"net"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

func TestProcAndSockDiagListTheSameSockets(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	for _, address := range []string{"127.0.0.2:80", "[::1]:81"} {
		tcp, err := net.Listen("tcp", address)
		must.NoError(t, err)
		defer tcp.Close()
		udp, err := net.ListenPacket("udp", address)
		must.NoError(t, err)
		defer udp.Close()
		for _, protocol := range []string{"tcp", "udp"} {
			connected, err := net.Dial(protocol, address)
			must.NoError(t, err)
			defer connected.Close()
		}
	}
	for _, table := range socketTables {
		read, err := table.read()
		must.NoError(t, err)
		must.Len(t, 1, read)
		queried, err := table.query()
		must.NoError(t, err)
		must.Eq(t, read, queried)
	}
}
