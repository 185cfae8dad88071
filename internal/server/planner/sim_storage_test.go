package planner

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/resource/csi"
)

// fakeStorage is a CSI plugin with the relay that each node puts before it.
type fakeStorage struct {
	*simulation
	// disks has the nodes that each is attached to, by external ID.
	disks  map[string][]string
	relays map[relayKey]*relay
	// shortfall is by how much a node takes fewer disks than it reports.
	shortfall map[*machine]int64
}

type relayKey struct {
	via  *machine
	disk string
}

// relay makes one call at a time, and none that a later one has overtaken.
type relay struct {
	fence     uint64
	busyUntil time.Time
}

func (s *fakeStorage) attachedTo(m *machine) (disks []string) {
	for disk, nodes := range s.disks {
		if slices.Contains(nodes, m.name) {
			disks = append(disks, disk)
		}
	}
	slices.Sort(disks)
	return disks
}

func (s *fakeStorage) detach(disk, node string) {
	if nodes, exists := s.disks[disk]; exists {
		s.disks[disk] = slices.DeleteFunc(slices.Clone(nodes), func(other string) bool { return other == node })
	}
}

func (s *simulation) machineNamed(name string) *machine { return s.machines[name[0]-'a'] }

// dial is the leader's connection to a node.
func (l *leader) dial(_ context.Context, id string) (net.Conn, error) {
	via, reachable := l.reach(id)
	if !reachable {
		return nil, errors.New("the node is not connected")
	}
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		var call csi.Call
		if asked, err := http.ReadRequest(bufio.NewReaderSize(far, 1024)); err != nil || json.NewDecoder(asked.Body).Decode(&call) != nil {
			return
		}
		name := fmt.Sprint(l.name, " via ", via.name, ": ", call.Op, " ", call.Volume.ID, " ", call.PluginNode, " ", call.Fence)
		answer, err := request(l.t.Context(), l.clock, name, func(answer reply[*csi.Answer]) { l.storage.send(name, via, call, answer) })
		if body, _ := json.Marshal(answer); err == nil {
			fmt.Fprintf(far, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		}
	}()
	return near, nil
}

// send may lose a call or its answer, or give up on a call that then goes on.
func (s *fakeStorage) send(name string, via *machine, call csi.Call, answer reply[*csi.Answer]) {
	respond := func(result *csi.Answer) {
		s.within(s.weather.messageTime, func() { answer(result, nil) })
		if result.Error != nil {
			s.note(name, "is answered", result.Error)
		}
	}
	transit, work, spoiled := s.upTo(s.weather.messageTime), s.upTo(s.weather.callTime), false
	if s.strikes(s.weather.badCalls) {
		transit = s.upTo(20 * time.Second)
		work = s.upTo(csi.CallTimeout)
		switch code := pick(s.random, csi.OK, csi.OK, csi.DeadlineExceeded, csi.Unavailable, csi.Internal, csi.InvalidArgument); {
		case code == csi.OK:
			s.note(name, "gets no answer")
			s.within(5*time.Second, func() { answer(nil, errNoAnswer) })
			respond = func(*csi.Answer) {}
		case code == csi.DeadlineExceeded:
			respond(failing(code))
			respond = func(*csi.Answer) {}
		case code == csi.Internal: // from the plugin, so not for a call that the relay turns away
			spoiled = true
		case code == csi.Unavailable || call.Op == csi.Publish:
			s.relay(via, call, transit, 0, respond, func() *csi.Answer { return failing(code) })
			return
		}
	}
	s.relay(via, call, transit, work, respond, func() *csi.Answer {
		result := s.carryOut(call)
		s.note(name, "takes effect:", s.disks[call.Volume.ExternalID], result.Error)
		s.checkMachines()
		if spoiled {
			return failing(csi.Internal)
		}
		return result
	})
}

func (s *fakeStorage) relay(via *machine, call csi.Call, transit, work time.Duration, respond func(*csi.Answer), effect func() *csi.Answer) {
	s.after(transit, func() {
		key := relayKey{via, call.Volume.ExternalID}
		if s.relays[key] == nil {
			s.relays[key] = new(relay)
		}
		r := s.relays[key]
		wait := max(0, time.Until(r.busyUntil))
		if call.Fence != 0 && call.Fence < r.fence || wait+work > csi.CallTimeout {
			respond(failing(csi.Aborted))
			return
		}
		r.fence, r.busyUntil = max(r.fence, call.Fence), time.Now().Add(wait+work)
		s.after(wait+work, func() { respond(effect()) })
	})
}

func failing(code csi.Code) *csi.Answer { return &csi.Answer{Error: &csi.Error{Code: code}} }

// carryOut fails the test where careful storage would refuse, since not all storage is careful.
func (s *fakeStorage) carryOut(call csi.Call) *csi.Answer {
	disk := call.Volume.ExternalID
	nodes, exists := s.disks[disk]
	switch call.Op {
	case csi.Create:
		disk = "disk-" + call.Volume.Name
		if s.disks[disk] == nil {
			s.disks[disk] = nil
		}
		return &csi.Answer{ExternalID: disk}
	case csi.Delete:
		if len(nodes) > 0 {
			s.t.Fatalf("%s is deleted while it is attached to %v", disk, nodes)
		}
		delete(s.disks, disk)
	case csi.Locate:
		return &csi.Answer{PluginNodes: nodes}
	case csi.Unpublish:
		s.detach(disk, call.PluginNode)
	case csi.Publish:
		switch m := s.machineNamed(call.PluginNode); {
		case !exists:
			s.t.Fatalf("%s is attached after its deletion", disk)
		case slices.Contains(nodes, m.name):
		case m.dead && m.inCloud():
			return failing(csi.NotFound)
		case len(nodes) > 0 && call.Use.AccessMode != "multi-node-multi-writer":
			s.t.Fatalf("%s is attached to %s while %v has it", disk, m.name, nodes)
		case int64(len(s.attachedTo(m))) >= simulatedSlots-s.shortfall[m] || m.inCloud() && s.cloud.slotsUsed(m) >= instanceLimits.Slots:
			return failing(csi.ResourceExhausted)
		default:
			s.disks[disk] = append(slices.Clip(nodes), m.name)
		}
	}
	return &csi.Answer{}
}

func (s *fakeStorage) names() []string { return slices.Sorted(maps.Keys(s.disks)) }
