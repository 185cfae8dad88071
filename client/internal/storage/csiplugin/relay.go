package csiplugin

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-scheduler/berth/internal/base/keylock"
	"github.com/berth-scheduler/berth/internal/resource/csi"
)

const (
	maxCallSize = 4 << 20
	// fenceLife is far longer than a request can be under way.
	fenceLife = 5 * csi.CallTimeout
)

// Relay makes the leader's calls to the node's plugins, one at a time for each
// volume and never an older one after a newer.
type Relay struct {
	Plugins *Registry

	locks  keylock.Locks[relayKey]
	mu     sync.Mutex
	fences map[relayKey]uint64
}

type relayKey struct{ plugin, externalID, name string }

// ServeHTTP serves csi.CallPath.
func (r *Relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var call csi.Call
	if err := json.NewDecoder(http.MaxBytesReader(w, request.Body, maxCallSize)).Decode(&call); err != nil || call.Volume == nil {
		http.Error(w, "the body is not a call about a volume", http.StatusBadRequest)
		return
	}
	// The call outlives a leader that leaves: its successor's must wait for the plugin to finish.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(request.Context()), csi.CallTimeout)
	defer cancel()
	var answer csi.Answer
	answer.Error, _ = errors.AsType[*csi.Error](r.relay(ctx, &call, &answer))
	_ = json.NewEncoder(w).Encode(&answer) // the leader asks again
}

// relay returns nil or a *csi.Error.
func (r *Relay) relay(ctx context.Context, call *csi.Call, answer *csi.Answer) error {
	key := relayKey{plugin: call.Volume.PluginID, externalID: call.Volume.ExternalID}
	switch call.Op {
	case csi.RefreshLimit:
		o, err := r.Plugins.healthy(key.plugin, csi.TypeNode)
		if err == nil {
			o.plugin.refreshNow()
		}
		return err
	case csi.Create:
		key.name = call.Volume.Name
	}
	unlock, err := r.locks.Lock(ctx, key)
	if err != nil {
		return csi.Errorf(csi.Aborted, "an earlier call about the volume has not ended")
	}
	defer unlock()
	if call.Fence != 0 && !r.advance(key, call.Fence) {
		return csi.Errorf(csi.Aborted, "a later call about the volume came first")
	}
	o, err := r.Plugins.healthy(key.plugin, csi.TypeController)
	if err != nil {
		return err
	}
	return failure(controller{o, spec.NewControllerClient(o.plugin.conn)}.do(ctx, call, answer), hiddenIn(call.Volume, call.Use)...)
}

// advance moves a volume's fence forward, unless it is beyond that already.
func (r *Relay) advance(key relayKey, fence uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if fence < r.fences[key] {
		return false
	}
	if r.fences == nil {
		r.fences = map[relayKey]uint64{}
	}
	r.fences[key] = fence
	time.AfterFunc(fenceLife, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.fences[key] == fence {
			delete(r.fences, key)
		}
	})
	return true
}
