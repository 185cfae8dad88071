package volume

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var db = state.VolumeKey{Namespace: "default", ID: "db"}

// world is the real state with nodes whose plugin, "p", answers as the test says.
type world struct {
	t     *testing.T
	store *state.Store

	mu      sync.Mutex
	calls   []call
	gone    map[string]bool
	answer  func(csi.Call) *csi.Answer // nil hangs up
	zones   []string
	noZones error
	lookups int
}

type call struct {
	csi.Call
	via string
	at  time.Time
}

func newWorld(t *testing.T, nodes int) (*world, []string) {
	w := &world{t: t, store: state.New(), gone: map[string]bool{}, answer: func(csi.Call) *csi.Answer { return &csi.Answer{} }}
	var ids []string
	for i := range nodes {
		ids = append(ids, uuid.New())
		w.apply(&state.RegisterNode{Stamp: stamp(), Node: &structs.Node{ID: ids[i], NodePool: "default", CSIPlugins: []structs.NodeCSIPlugin{{
			ID:         "p",
			Controller: &structs.CSIControllerService{Capabilities: []string{csi.CanCreate, csi.CanPublish, csi.HasTopology}},
			Node:       &structs.CSINodeService{NodeID: fmt.Sprint("n", i), Topology: map[string]string{"topology.gke.io/zone": "a"}},
		}}}})
	}
	return w, ids
}

func stamp() state.Stamp { return state.Stamp{Time: time.Now().UnixNano(), Seed: uuid.New()} }

func (w *world) write(_ context.Context, command state.Command) (*state.Result, error) {
	entry, err := state.Encode(command)
	must.NoError(w.t, err)
	command, err = state.Decode(entry)
	must.NoError(w.t, err)
	w.mu.Lock()
	defer w.mu.Unlock()
	result := w.store.Apply(state.Entry{Index: w.store.Snapshot().Index() + 2, Term: 1, Command: command})[0]
	return result, result.Err
}

func (w *world) apply(command state.Command) {
	_, err := w.write(w.t.Context(), command)
	must.NoError(w.t, err)
}

// leader returns a manager that knows nothing but the state.
func (w *world) leader() *Manager {
	return New(Config{
		Store: w.store, Write: w.write, Stamp: stamp, DialNode: w.dial, Locator: w, Log: hclog.NewNullLogger(),
		Seal: func(_ context.Context, v *structs.CSIVolume) (*structs.CSIVolume, error) { return v, nil },
		Open: func(v *structs.CSIVolume) (*structs.CSIVolume, error) { return v, nil },
	})
}

func (w *world) VolumeZones(context.Context, string) ([]string, error) {
	w.lookups++
	return w.zones, w.noZones
}

func (w *world) dial(_ context.Context, nodeID string) (net.Conn, error) {
	if w.gone[nodeID] {
		return nil, errors.New("not connected")
	}
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		c := call{via: nodeID, at: time.Now()}
		if request, err := http.ReadRequest(bufio.NewReader(far)); err != nil || json.NewDecoder(request.Body).Decode(&c.Call) != nil {
			return
		}
		w.mu.Lock()
		w.calls = append(w.calls, c)
		answer := w.answer(c.Call)
		w.mu.Unlock()
		if body, _ := json.Marshal(answer); answer != nil {
			fmt.Fprintf(far, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		}
	}()
	return near, nil
}

func (w *world) answerWith(answer *csi.Answer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answer = func(csi.Call) *csi.Answer { return answer }
}

func (w *world) last() call {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.calls[len(w.calls)-1]
}

func (w *world) volume() *structs.CSIVolume { return w.store.Snapshot().Volume(db.Namespace, db.ID) }

func described(change func(*structs.CSIVolume)) *structs.CSIVolume {
	volume := &structs.CSIVolume{
		ID: db.ID, Namespace: db.Namespace, PluginID: "p", ExternalID: "vol-1",
		Capabilities: []structs.CSIVolumeCapability{{AccessMode: "single-node-writer", AttachmentMode: csi.FileSystem}},
	}
	if change != nil {
		change(volume)
	}
	return volume
}

func failing(code csi.Code) *csi.Answer { return &csi.Answer{Error: &csi.Error{Code: code}} }

func TestAnOpenCallKeepsTheNextOnItsNode(t *testing.T) {
	for name, unclear := range map[string]*csi.Answer{"no answer": nil, "a timeout": failing(csi.DeadlineExceeded)} {
		t.Run(name, func(t *testing.T) {
			w, nodes := newWorld(t, 8)
			must.NoError(t, w.leader().Register(t.Context(), described(nil)))
			w.answerWith(unclear)
			var previous call
			for attempt := range 5 {
				_, err := w.leader().Detach(t.Context(), db, nodes[0])
				must.Eq(t, errkind.Unavailable, errkind.KindOf(err))
				must.Greater(t, previous.Fence, w.last().Fence)
				must.True(t, attempt == 0 || w.last().via == previous.via)
				previous = w.last()
			}
			w.answerWith(&csi.Answer{})
			_, err := w.leader().Detach(t.Context(), db, nodes[0])
			must.NoError(t, err)
			must.Nil(t, w.store.Snapshot().VolumeCall(db))
		})
	}
}

func TestACallOnALostNodeIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, _ := newWorld(t, 2)
		must.NoError(t, w.leader().Register(t.Context(), described(nil)))
		w.answerWith(nil)
		_, err := w.leader().Delete(t.Context(), db, nil, false)
		must.ErrorContains(t, err, "keeps trying")
		open := w.last()
		w.gone[open.via] = true
		w.answerWith(&csi.Answer{})

		ctx, resign := context.WithCancel(t.Context())
		defer resign()
		go w.leader().Run(ctx)
		time.Sleep(2 * settleTime)
		must.Nil(t, w.volume())
		must.NotEq(t, open.via, w.last().via)
		must.Between(t, csi.CallTimeout, w.last().at.Sub(open.at), settleTime+2*unsentRetry)
	})
}

func TestARefusedDeletionKeepsTheVolumeInService(t *testing.T) {
	w, _ := newWorld(t, 1)
	m := w.leader()
	must.NoError(t, m.Register(t.Context(), described(func(v *structs.CSIVolume) { v.Secrets = map[string]string{"a": "1", "b": "2"} })))
	w.answerWith(failing(csi.FailedPrecondition))
	_, err := m.Delete(t.Context(), db, map[string]string{"b": "3"}, false)
	must.Eq(t, errkind.Conflict, errkind.KindOf(err))
	must.Eq(t, map[string]string{"a": "1", "b": "3"}, w.last().Volume.Secrets)
	must.False(t, w.volume().Deleting)
	must.Eq(t, "2", w.volume().Secrets["b"])
}

func TestZonesOfARegisteredVolume(t *testing.T) {
	inZones := func(v *structs.CSIVolume) {
		v.RequiredTopologies = []map[string]string{{"topology.kubernetes.io/zone": "a__b"}}
	}
	for name, c := range map[string]struct {
		change  func(*structs.CSIVolume)
		zones   []string
		lookups int
	}{
		"from the cloud": {nil, []string{"cloud"}, 1},
		"as written":     {func(v *structs.CSIVolume) { v.Zones = []string{"y", "x"} }, []string{"x", "y"}, 0},
		"from topology":  {inZones, []string{"a", "b"}, 0},
		"narrowed":       {func(v *structs.CSIVolume) { inZones(v); v.Zones = []string{"b", "c"} }, []string{"b"}, 0},
	} {
		w, _ := newWorld(t, 1)
		w.zones = []string{"cloud"}
		for range 2 {
			must.NoError(t, w.leader().Register(t.Context(), described(c.change)))
		}
		test.Eq(t, c.zones, w.volume().Zones, test.Sprint(name))
		test.Eq(t, c.lookups, w.lookups, test.Sprint(name))
	}

	w, _ := newWorld(t, 1)
	must.ErrorContains(t, w.leader().Register(t.Context(), described(func(v *structs.CSIVolume) { inZones(v); v.Zones = []string{"c"} })), "says a, b")
	w.noZones = errors.New("throttled")
	must.ErrorContains(t, w.leader().Register(t.Context(), described(nil)), "throttled")
	must.Nil(t, w.volume())
}

func TestCreationCanBeRepeated(t *testing.T) {
	w, _ := newWorld(t, 1)
	create := func(id string, size int64) error {
		return w.leader().Create(t.Context(), described(func(v *structs.CSIVolume) {
			v.ID = id
			v.Name = "orders"
			v.ExternalID = ""
			v.Zones = []string{"a", "b"}
			v.CapacityMin = size
		}))
	}
	w.answerWith(nil)
	must.ErrorContains(t, create("db", 1), "safe to try again")
	w.answerWith(&csi.Answer{ExternalID: "vol-9", Capacity: 8, Context: map[string]string{"k": "v"}, Topologies: []map[string]string{{"topology.gke.io/zone": "b"}}})
	must.NoError(t, create("db", 1))
	must.Eq(t, w.calls[0].Volume, w.calls[1].Volume)
	must.Eq(t, []map[string]string{{"topology.gke.io/zone": "a"}, {"topology.gke.io/zone": "b"}}, w.last().Volume.RequiredTopologies)

	must.NoError(t, create("db", 1))
	must.Eq(t, csi.Validate, w.last().Op)
	must.Eq(t, "vol-9 [b] map[k:v] true", fmt.Sprint(w.volume().ExternalID, " ", w.volume().Zones, w.volume().Context, w.volume().ControllerRequired))
	must.ErrorContains(t, create("db", 9), "does not expand")
	must.ErrorContains(t, create("twin", 1), "registered under another ID")
}

func TestRegistrationGuards(t *testing.T) {
	w, _ := newWorld(t, 1)
	m := w.leader()
	w.apply(state.Namespaces.PutCommand(&structs.Namespace{Name: "prod"}))
	must.NoError(t, m.Register(t.Context(), described(func(v *structs.CSIVolume) {
		v.Secrets = map[string]string{"k": "secret"}
		v.MountOptions = &structs.CSIMountOptions{MountFlags: []string{"flag"}}
	})))
	for want, change := range map[string]func(*structs.CSIVolume){
		"deregister it first":         func(v *structs.CSIVolume) { v.ExternalID = "vol-2" },
		"registered under another ID": func(v *structs.CSIVolume) { v.Namespace = "prod" },
		"which does not exist":        func(v *structs.CSIVolume) { v.Namespace = "nowhere" },
		"no node runs":                func(v *structs.CSIVolume) { v.PluginID = "q" },
		"needs an external_id":        func(v *structs.CSIVolume) { v.ID, v.ExternalID = "new", "" },
	} {
		test.ErrorContains(t, m.Register(t.Context(), described(change)), want)
	}

	// What the API shows can be written back.
	must.NoError(t, m.Register(t.Context(), described(func(v *structs.CSIVolume) {
		v.MountOptions = &structs.CSIMountOptions{MountFlags: []string{csi.Redacted}}
	})))
	must.Eq(t, "secret [flag]", fmt.Sprint(w.volume().Secrets["k"], " ", w.volume().MountOptions.MountFlags))

	must.NoError(t, m.Register(t.Context(), described(func(v *structs.CSIVolume) {
		v.Namespace = "prod"
		v.ExternalID = "vol-2"
	})))
	_, err := w.write(t.Context(), state.Namespaces.DeleteCommand("", "prod"))
	must.ErrorContains(t, err, `still has volume "db"`)
}
