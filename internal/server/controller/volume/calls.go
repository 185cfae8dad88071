package volume

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// settleTime outlasts any call. A connection is dialled before its call is
// recorded, and a node closes one on which no request begins within seconds.
const settleTime = csi.CallTimeout + time.Minute

// errNotSent marks the failure of a call that went to no plugin.
var errNotSent = errors.New("the plugin cannot be asked")

func keyOf(volume *structs.CSIVolume) state.VolumeKey {
	return state.VolumeKey{Namespace: volume.Namespace, ID: volume.ID}
}

func (m *Manager) plugin(id string) *csi.Plugin { return csi.FindPlugin(m.snapshot().Nodes(""), id) }

// dialController connects to any node that runs a plugin's controller.
func (m *Manager) dialController(ctx context.Context, volume *structs.CSIVolume) (conn net.Conn, nodeID string, err error) {
	const attempts = 3
	healthy := csi.Healthy(m.plugin(volume.PluginID).Controllers)
	err = fmt.Errorf("plugin %q has no healthy controller", volume.PluginID)
	for _, i := range retry.Chance(volume.ID).Perm(len(healthy))[:min(len(healthy), attempts)] {
		nodeID = healthy[i].Node.ID
		conn, err = m.config.DialNode(ctx, nodeID)
		if err == nil {
			return conn, nodeID, nil
		}
	}
	return nil, "", fmt.Errorf("%w: %w", errNotSent, err)
}

// open returns a volume with its secrets, for a call.
func (m *Manager) open(volume *structs.CSIVolume) (*structs.CSIVolume, error) {
	opened, err := m.config.Open(volume)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNotSent, err)
	}
	return opened, nil
}

// ask makes a call that is safe in any order with others.
func (m *Manager) ask(ctx context.Context, call csi.Call) (_ *csi.Answer, err error) {
	call.Volume, err = m.open(call.Volume)
	if err != nil {
		return nil, err
	}
	conn, _, err := m.dialController(ctx, call.Volume)
	if err != nil {
		return nil, err
	}
	return exchange(ctx, conn, call)
}

// List returns a page of a plugin's own list of volumes, which is empty if it keeps none.
func (m *Manager) List(ctx context.Context, plugin string, page csi.Page) (csi.Listing, error) {
	if !csi.AnyCan(m.plugin(plugin).Controllers, csi.CanList) {
		return csi.Listing{}, nil
	}
	answer, err := m.ask(ctx, csi.Call{Op: csi.List, Volume: &structs.CSIVolume{PluginID: plugin}, Page: page})
	if err != nil {
		return csi.Listing{}, errkind.New(errkind.Unavailable, "plugin %q did not list its volumes: %w", plugin, err)
	}
	return answer.Listing, nil
}

// change makes a call that no earlier one about the volume can follow, whichever
// leader made that. The caller holds the volume's lock.
func (m *Manager) change(ctx context.Context, call csi.Call) (_ *csi.Answer, err error) {
	key := keyOf(call.Volume)
	call.Volume, err = m.open(call.Volume)
	if err != nil {
		return nil, err
	}
	conn, via, err := m.dialInOrder(ctx, call.Volume)
	if err != nil {
		return nil, err
	}
	call.Fence, err = m.write(ctx, &state.BeginVolumeCall{Volume: key, Via: via})
	if err != nil {
		conn.Close()
		return nil, err
	}
	answer, err := exchange(ctx, conn, call)
	if answer != nil && !csi.CodeOf(err).Pending() {
		if _, err := m.write(ctx, &state.EndVolumeCall{Volume: key}); err != nil {
			return nil, err
		}
	}
	return answer, err
}

// dialInOrder returns to the node of an open call, which keeps the order. Any
// other node has to wait until that call cannot be running any more.
func (m *Manager) dialInOrder(ctx context.Context, volume *structs.CSIVolume) (net.Conn, string, error) {
	snapshot, key := m.snapshot(), keyOf(volume)
	if open := snapshot.VolumeCall(key); open != nil {
		if !isDown(snapshot, open.Via) {
			if conn, err := m.config.DialNode(ctx, open.Via); err == nil {
				m.forgetUnanswered(key)
				return conn, open.Via, nil
			}
		}
		if m.unansweredFor(open) < settleTime {
			return nil, "", fmt.Errorf("%w: node %s left an earlier call unanswered, which is given %v to end",
				errNotSent, open.Via, settleTime)
		}
	}
	conn, via, err := m.dialController(ctx, volume)
	if err == nil {
		m.forgetUnanswered(key)
	}
	return conn, via, err
}

// unansweredFor goes by this server's clock alone, so a new leader starts over.
func (m *Manager) unansweredFor(open *state.VolumeCall) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unanswered[open.Volume].index != open.Index {
		m.unanswered[open.Volume] = unansweredCall{open.Index, time.Now()}
	}
	return time.Since(m.unanswered[open.Volume].since)
}

func (m *Manager) forgetUnanswered(key state.VolumeKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.unanswered, key)
}

// isDown holds for a purged node, too.
func isDown(snapshot *state.Snapshot, nodeID string) bool {
	node := snapshot.Node(nodeID)
	return node == nil || node.Status == structs.NodeStatusDown
}

// exchange uses conn up. It returns an answer, with or without an error, if the node gave one.
func exchange(ctx context.Context, conn net.Conn, call csi.Call) (*csi.Answer, error) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, csi.CallTimeout+15*time.Second)
	defer cancel()
	body, err := json.Marshal(call)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost"+csi.CallPath, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	dial := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	transport := &http.Transport{DisableKeepAlives: true, DialContext: dial}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("the plugin's node did not answer: %w", err)
	}
	defer response.Body.Close()
	var answer csi.Answer
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the plugin's node gave no usable answer (%s)", response.Status)
	}
	if answer.Error != nil {
		return &answer, answer.Error
	}
	return &answer, nil
}

// refused tells a caller of the API that a plugin could not do something to a volume.
func refused(verb string, volume *structs.CSIVolume, err error) error {
	kind := errkind.Unavailable
	switch code := csi.CodeOf(err); {
	case slices.Contains([]csi.Code{csi.AlreadyExists, csi.FailedPrecondition, csi.ResourceExhausted}, code):
		kind = errkind.Conflict
	case code.Final() || code == csi.NotFound:
		kind = errkind.Invalid
	}
	return errkind.New(kind, "plugin %q did not %s volume %q: %w", volume.PluginID, verb, volume.ID, err)
}
