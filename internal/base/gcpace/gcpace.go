// Package gcpace sets how far a server's heap may grow between two collections.
//
// Go collects whenever the heap has doubled. A busy server with little state then collects many times
// a second, and each time scans the stack of every waiting call. One with much state takes twice its size.
package gcpace

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

const (
	// The heap may grow by heapPercent of what lives in it, and at least by minHeadroom.
	heapPercent = 75
	minHeadroom = 80 << 20
	// It may also grow by stackWeight times the goroutines' stacks, which are far slower to scan.
	stackWeight = 6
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
	heap, stacks, globals := kept[0].Value.Uint64(), kept[1].Value.Uint64(), kept[2].Value.Uint64()
	percent := percentFor(heap+globals, stacks)
	if percent != current { // it stops the world
		debug.SetGCPercent(percent)
	}
	runtime.AddCleanup(new(*byte), adjust, percent) // with a pointer it shares its block with nothing that lives
}

// percentFor returns the GOGC to follow a collection that kept so many bytes.
func percentFor(heap, stacks uint64) int {
	headroom := max(heap*heapPercent/100, minHeadroom) + stacks*stackWeight
	return int(min(100*headroom/max(heap+stacks, 1), maxPercent))
}
