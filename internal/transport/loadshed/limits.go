// Package loadshed bounds what callers can make an agent hold: connections,
// requests under way, and the time that a stalled transfer lasts.
package loadshed

import (
	"cmp"
	"math"
	"syscall"
	"time"
)

// Off lifts a limit for each client, or a timeout.
const Off = -1

// Limits is an agent's limits block. Zero asks for the default.
type Limits struct {
	HTTPConnsPerClient, RPCConnsPerClient      int
	HTTPSHandshakeTimeout, RPCHandshakeTimeout time.Duration
	Writes, CostlyReads, Waits                 int
	// Descriptors is how many the process may have open. The default is its own limit.
	Descriptors int
}

// HandshakeTimeout is the default time for each step that opens a connection.
const HandshakeTimeout = 10 * time.Second

// Connections take half of the descriptors for nodes, a quarter for the API, and a
// sixteenth for pending ones. The rest is left for Raft, the disk and tasks.
const (
	nodeShare    = 2
	httpShare    = 4
	pendingShare = 32

	// These bound memory, where there are descriptors to spare.
	mostHTTPConns = 32_768
	mostPending   = 1024
)

func (l Limits) descriptors() int {
	if l.Descriptors > 0 {
		return l.Descriptors
	}
	var limit syscall.Rlimit // which Go has raised as far as it may
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 1024
	}
	return int(min(limit.Cur, math.MaxInt32))
}

func (l Limits) maxPending() int { return min(max(l.descriptors()/pendingShare, 1), mostPending) }

// NodeConnections returns the quota of the connections that nodes keep to a server.
func (l Limits) NodeConnections() *Quota {
	return newQuota("rpc_connections", l.descriptors()/nodeShare, l.RPCConnsPerClient, "rpc_max_conns_per_client")
}

// RPCPending bounds the connections that have yet to say who they are.
// Its grace is long, since all nodes shake hands at once when a server starts.
func (l Limits) RPCPending() *Pending { return newPending(l.maxPending(), 2*time.Second) }

// Timeout returns the value of a configured timeout. It is zero if there is none.
func Timeout(configured time.Duration) time.Duration {
	return max(cmp.Or(configured, HandshakeTimeout), 0)
}
