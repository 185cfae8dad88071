package probe

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// listenerHost runs passes half a second apart, and counts what they change.
type listenerHost struct {
	Listeners
	now              time.Time
	allocated        int
	ports            []int
	changes, lookups int
}

func newListenerHost() *listenerHost {
	h := &listenerHost{now: time.Unix(1e9, 0)}
	h.Ephemeral = structs.PortRange{First: 32768, Last: 60999}
	h.Holders = func([]uint32) map[uint32]Holder {
		h.lookups++
		return nil
	}
	h.run(time.Second)
	return h
}

func (h *listenerHost) run(period time.Duration, open ...int) {
	var sockets []Socket
	for _, port := range open {
		sockets = append(sockets, Socket{Endpoint: Endpoint{netip.IPv4Unspecified(), port, "tcp"}, Inode: uint32(port)})
	}
	for end := h.now.Add(period); h.now.Before(end); h.now = h.now.Add(time.Second / 2) {
		var ports []int
		for _, listener := range h.Update(h.now, sockets, func(port int) bool { return port == h.allocated }) {
			ports = append(ports, listener.Port)
		}
		if !slices.Equal(ports, h.ports) {
			h.changes++
		}
		h.ports = ports
	}
}

func TestListenerCountsSoonAndOutlastsItsRestart(t *testing.T) {
	h := newListenerHost()
	h.run(1500*time.Millisecond, 50051)
	must.Eq(t, []int{50051}, h.ports)
	h.run(time.Second / 2)
	h.run(time.Hour, 50051)
	must.Eq(t, 1, h.changes)
	must.Eq(t, 1, h.lookups)
	h.run(time.Second)
	must.SliceEmpty(t, h.ports)
}

func TestPassingSocketsCauseFewChanges(t *testing.T) {
	h := newListenerHost()
	for i := range 1000 {
		h.run(time.Second/2, 10000+i)
	}
	must.Eq(t, 0, h.changes)

	for i := range 1000 {
		h.run(3*time.Second, 40000+i)
	}
	must.LessEq(t, 2*ephemeralChurnLimit, h.changes)
	must.LessEq(t, ephemeralChurnLimit, h.lookups)

	// A daemon is still seen at once, and one in the ephemeral range once it has lasted.
	h.run(1500*time.Millisecond, 80, 50051)
	must.Eq(t, []int{80}, h.ports)
	h.run(shortLife, 80, 50051)
	must.Eq(t, []int{80, 50051}, h.ports)
}

func TestAllocatedPortCountsOnlyIfItsSocketOutlivesTheAllocation(t *testing.T) {
	h := newListenerHost()
	h.allocated = 8080
	h.run(time.Hour, 8080)
	must.Eq(t, 0, h.changes+h.lookups)
	h.allocated = 0
	h.run(time.Second/2, 8080)
	must.Eq(t, []int{8080}, h.ports)
}
