package uplink

import (
	"context"
	"net"

	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// DialAPI opens a connection to the HTTP API of a server that knows the node.
// Empty servers would tell templates that every service and variable is gone.
func (u *Uplink) DialAPI(ctx context.Context) (net.Conn, error) {
	conn, err := u.RPC.DialHTTP(ctx)
	if err != nil {
		return nil, err
	}
	if err := u.verify(ctx, conn.LocalAddr().String()+" "+conn.RemoteAddr().String()); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// verify checks that a session leads to the node's cluster. It costs one call for each
// session. If that goes over a newer session, the one in question has ended.
func (u *Uplink) verify(ctx context.Context, session string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	unlock, err := u.verifying.Lock(ctx, session)
	if err != nil {
		return err
	}
	defer unlock()
	if known := u.verified.Load(); known != nil && *known == session {
		return nil
	}
	lease, err := rpc.Heartbeat.Call(ctx, u.RPC, &u.Credentials)
	if err != nil {
		return err
	}
	if lease.Cluster != u.Cluster.id() {
		return errOtherCluster
	}
	u.verified.Store(&session)
	return nil
}
