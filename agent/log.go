package agent

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const repeatPeriod = time.Minute

// retried starts the messages of Raft and net/http that come with every attempt to
// reach, or to refuse, a peer. Raft makes several attempts a second.
var retried = []string{
	"failed to heartbeat to", "failed to appendEntries to", "failed to contact", "failed to make requestVote RPC",
	"failed to install snapshot",
	"failed to send snapshot to", "failed to decode incoming command", "appendEntries rejected, sending older logs",
	"failed to get previous log", "Election timeout reached", "entering candidate state", "pre-vote campaign failed",
	"rejecting pre-vote request", "rejecting vote request", "not part of stable configuration",
	"http: TLS handshake error",
}

// repeats keeps a log readable while a peer is down or misconfigured.
type repeats struct {
	mu     sync.Mutex
	since  time.Time
	logged map[string]bool
}

// exclude lets a retried message, or any warning about a peer, through about once in repeatPeriod for each peer.
func (r *repeats) exclude(level hclog.Level, message string, args ...any) bool {
	i := slices.IndexFunc(retried, func(start string) bool { return strings.HasPrefix(message, start) })
	switch {
	case i >= 0 && !strings.HasSuffix(message, "stepping down"):
		message = retried[i]
	case level != hclog.Warn || peerOf(args) == "":
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.since) >= repeatPeriod {
		r.since, r.logged = time.Now(), map[string]bool{}
	}
	key := message + " " + peerOf(args)
	repeated := r.logged[key]
	r.logged[key] = true
	return repeated
}

// peerOf finds whom a message is about, without the port that changes with each attempt.
func peerOf(args []any) string {
	for pair := range slices.Chunk(args, 2) {
		if key, _ := pair[0].(string); len(pair) == 2 && slices.Contains([]string{"peer", "target", "server-id", "from"}, key) {
			peer := fmt.Sprint(pair[1])
			if port := strings.LastIndex(peer, ":"); key == "from" && port >= 0 {
				return peer[:port]
			}
			return peer
		}
	}
	return ""
}
