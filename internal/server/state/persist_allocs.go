package state

import (
	"fmt"
	"reflect"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// chunkSize is how many bytes of allocations one goroutine decodes at a time.
const chunkSize = 256 << 10

// allocDecoder decodes a snapshot's allocations, which are nearly all of a large one, on every core.
type allocDecoder struct {
	decoding errgroup.Group
	// workers has the idle ones. Taking one bounds the bytes that wait to be decoded.
	workers chan *allocWorker
	filling *allocWorker
	chunks  []*[]*structs.Allocation
}

// allocWorker decodes one chunk after another.
type allocWorker struct {
	encoded []byte
	ends    []int // of each row in encoded

	words    map[string]string
	previous *structs.Allocation
}

func newAllocDecoder() *allocDecoder {
	d := &allocDecoder{workers: make(chan *allocWorker, runtime.GOMAXPROCS(0)+1)}
	for range cap(d.workers) {
		d.workers <- &allocWorker{words: map[string]string{}, previous: new(structs.Allocation)}
	}
	return d
}

// add copies a row.
func (d *allocDecoder) add(row []byte) {
	if d.filling == nil {
		d.filling = <-d.workers
	}
	w := d.filling
	w.encoded = append(w.encoded, row...)
	w.ends = append(w.ends, len(w.encoded))
	if len(w.encoded) >= chunkSize {
		d.flush()
	}
}

func (d *allocDecoder) flush() {
	w, chunk := d.filling, new([]*structs.Allocation)
	if w == nil {
		return
	}
	d.filling = nil
	d.chunks = append(d.chunks, chunk)
	d.decoding.Go(func() (err error) {
		*chunk, err = w.decode()
		w.encoded, w.ends = w.encoded[:0], w.ends[:0]
		d.workers <- w
		return err
	})
}

// finish returns the allocations in the order in which they were added, without their jobs.
func (d *allocDecoder) finish() ([]*structs.Allocation, error) {
	d.flush()
	if err := d.decoding.Wait(); err != nil {
		return nil, fmt.Errorf("a row of %s is damaged: %w", allocs.name, err)
	}
	chunks := make([][]*structs.Allocation, len(d.chunks))
	for i, chunk := range d.chunks {
		chunks[i] = *chunk
	}
	return slices.Concat(chunks...), nil
}

func (w *allocWorker) decode() ([]*structs.Allocation, error) {
	decoded, start := make([]*structs.Allocation, len(w.ends)), 0
	for i, end := range w.ends {
		row := w.encoded[start:end]
		start = end
		if err := checkLengths(row); err != nil {
			return nil, err
		}
		decoded[i] = new(structs.Allocation)
		if _, err := decoded[i].UnmarshalMsg(row); err != nil {
			return nil, err
		}
		w.share(decoded[i])
	}
	return decoded, nil
}

// share makes an allocation share with its siblings what it shared when it was placed.
func (w *allocWorker) share(alloc *structs.Allocation) {
	previous := w.previous
	w.previous = alloc
	w.intern(&alloc.Namespace, previous.Namespace)
	w.intern(&alloc.JobID, previous.JobID)
	w.intern(&alloc.TaskGroup, previous.TaskGroup)
	w.intern(&alloc.NodeID, previous.NodeID)
	w.intern(&alloc.EvalID, previous.EvalID)
	w.intern(&alloc.DesiredStatus, previous.DesiredStatus)
	w.intern(&alloc.ClientStatus, previous.ClientStatus)
	w.intern(&alloc.ClientDescription, previous.ClientDescription)
	if reflect.DeepEqual(previous.Resources, alloc.Resources) {
		alloc.Resources = previous.Resources
	}
	if alloc.Rollout != nil {
		w.intern(&alloc.Rollout.DeploymentID, "")
	}
	shareRollout(alloc, previous)
}

// intern replaces a word with its first copy, which is most likely a sibling's.
func (w *allocWorker) intern(word *string, likely string) {
	if *word == likely {
		*word = likely
	} else if shared, ok := w.words[*word]; ok {
		*word = shared
	} else {
		w.words[*word] = *word
	}
}

// shareRollout has siblings whose health is not set yet share one Rollout.
func shareRollout(alloc, sibling *structs.Allocation) {
	if alloc.Rollout != nil && sibling.Rollout != nil && *alloc.Rollout == *sibling.Rollout {
		alloc.Rollout = sibling.Rollout
	}
}
