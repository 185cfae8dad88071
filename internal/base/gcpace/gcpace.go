// Package gcpace lets a small heap grow further between collections than Go would.
//
// Go collects whenever the heap has doubled. A busy server with little state then collects ten
// times a second, and each time scans all its rows and the stack of every waiting call.
package gcpace

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

const (
	// headroom is how much may be allocated between two collections, at least.
	headroom = 96 << 20
	// maxPercent keeps a process that has next to nothing from taking all of that.
	maxPercent     = 400
	defaultPercent = 100
)

var started sync.Once

// Start paces the collector for the rest of the process's life, unless GOGC is set. GOMEMLIMIT holds either way.
func Start() {
	if os.Getenv("GOGC") == "" {
		started.Do(func() { adjust(defaultPercent) })
	}
}

// adjust runs after each collection.
func adjust(current int) {
	kept := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(kept)
	var bytes uint64
	for _, sample := range kept {
		bytes += sample.Value.Uint64()
	}
	percent := percentFor(bytes)
	if percent != current { // it stops the world
		debug.SetGCPercent(percent)
	}
	runtime.AddCleanup(new(*byte), adjust, percent) // with a pointer it shares its block with nothing that lives
}

// percentFor returns the GOGC for a collection that kept so many bytes.
func percentFor(kept uint64) int {
	return int(min(max(100*headroom/max(kept, 1), defaultPercent), maxPercent))
}
