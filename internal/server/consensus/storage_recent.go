package consensus

import (
	"sync"

	"github.com/hashicorp/raft"
)

// The bounds of recentEntries. Raft's own cache has none in bytes.
const (
	recentBytes   = 2 << 20
	entryOverhead = 128
)

// recentEntries holds the end of the log. Raft reads each entry again for every
// follower, and a follower to apply it, and the file's entries are decoded by reflection.
type recentEntries struct {
	mu      sync.Mutex
	entries []*raft.Log // without gaps
	bytes   int
}

// add is called once the entries are stored.
func (r *recentEntries) add(entries []*raft.Log) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range entries {
		if n := len(r.entries); n > 0 && r.entries[n-1].Index+1 != entry.Index {
			r.entries, r.bytes = nil, 0
		}
		r.entries = append(r.entries, new(*entry))
		r.bytes += len(entry.Data) + entryOverhead
	}
	for r.bytes > recentBytes {
		r.bytes -= len(r.entries[0].Data) + entryOverhead
		r.entries[0] = nil
		r.entries = r.entries[1:]
	}
}

func (r *recentEntries) get(index uint64, into *raft.Log) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.entries) == 0 || index < r.entries[0].Index || index > r.entries[len(r.entries)-1].Index {
		return false
	}
	*into = *r.entries[index-r.entries[0].Index]
	return true
}

func (r *recentEntries) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries, r.bytes = nil, 0
}
