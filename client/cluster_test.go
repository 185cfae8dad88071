//go:build linux

package client_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestSilentServerIsLeftForALearnedOne(t *testing.T) {
	t.Parallel()
	n, other := newNode(t), newPeer(t)
	n.edit(func() { n.servers = []string{n.Addr().String(), other.Addr().String()} })
	_, stop := n.start()
	n.until("it sends heartbeats", func() bool { return n.heartbeats > 0 })
	n.edit(func() { n.silent = true })
	other.until("it has moved", func() bool { return other.heartbeats > 0 })

	stop()
	other.edit(func() { other.registrations = nil })
	n.start()
	other.until("it has remembered", func() bool { return len(other.registrations) > 0 })
}

func (n *node) lastRegistration() rpc.RegisterRequest { return n.registrations[len(n.registrations)-1] }

func TestReturningNodeSaysWhatItHolds(t *testing.T) {
	n := startNode(t)
	n.released(n.run(batch, shell("main", "true")))
	alloc := n.run(service, shell("main", idle))
	n.running(alloc)
	n.edit(func() {
		// As on a real server, this is no change that the node must act on.
		unknown := *n.allocs[alloc.ID]
		unknown.ClientStatus = structs.AllocClientUnknown
		n.allocs[alloc.ID], n.known = &unknown, false
		delete(n.reports, alloc.ID)
	})
	n.running(alloc)
	n.edit(func() { must.Eq(t, []string{alloc.ID}, n.lastRegistration().Holding) })
}

func stoppedBySilence(jobType string, limit time.Duration) *structs.Allocation {
	alloc := newAlloc(jobType, shell("main", notePID+idle))
	alloc.Group().Disconnect = &structs.DisconnectStrategy{StopOnClientAfter: &limit}
	return alloc
}

// ageLastContact stands in for time that passes while no agent runs.
func (n *node) ageLastContact(by time.Duration) {
	store := durable.Dir[struct{ At time.Time }]{Path: n.config.StateDir, Format: 1}
	contact, err := store.Load("contact")
	must.NoError(n.t, err)
	contact.At = contact.At.Add(-by)
	must.NoError(n.t, store.Save("contact", contact))
}

func TestStopOnClientAfter(t *testing.T) {
	for name, limit := range map[string]time.Duration{"one agent": 3 * time.Second, "across a restart": 10 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			kill := n.spawn()
			allocs := []*structs.Allocation{stoppedBySilence(service, limit), stoppedBySilence(batch, limit), stoppedBySilence(service, time.Hour)}
			var pids []string
			for _, alloc := range allocs {
				n.assign(alloc)
				pids = append(pids, n.words(alloc, "alloc/pids", 1)...)
			}
			n.edit(func() { n.leaderless = true })
			if limit > patience {
				kill()
				n.ageLastContact(limit)
				kill = n.spawn()
			}
			eventually(t, "two are stopped", func() bool { return !alive(pids[0]) && !alive(pids[1]) })
			must.True(t, alive(pids[2]))

			n.edit(func() { n.leaderless = false })
			must.StrContains(t, n.released(allocs[0]).ClientDescription, "stop_on_client_after")
			must.Eq(t, structs.AllocClientFailed, n.released(allocs[1]).ClientStatus)
			n.stopAlloc(allocs[2])
			kill()
		})
	}
}

func TestDynamicMeta(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	c, stop := n.start()
	<-c.Registered()
	apply := func(body string) int {
		response, err := n.http().Post(nodeRoutes+"metadata", "", strings.NewReader(body))
		must.NoError(t, err)
		response.Body.Close()
		return response.StatusCode
	}
	for _, bad := range []string{`{}`, `{"Meta": {"fine": "1", "a b": "c"}}`, `{"Meta": {"a": 1}}`, `{"Meta": {"a": "` + strings.Repeat("x", 1<<16) + `"}}`} {
		must.Eq(t, http.StatusBadRequest, apply(bad))
	}
	must.Eq(t, http.StatusOK, apply(`{"Meta": {"row.seat": "7", "gone": "soon"}}`))
	must.Eq(t, http.StatusOK, apply(`{"Meta": {"rack": null, "gone": null}}`))
	n.until("it registers the change", func() bool { return maps.Equal(n.lastRegistration().Node.Meta, map[string]string{"row.seat": "7"}) })

	stop()
	c, _ = n.start()
	<-c.Registered()
	_, body := n.get("metadata")
	must.EqJSON(t, `{"Meta": {"row.seat": "7"}, "Dynamic": {"rack": null, "row.seat": "7"}, "Static": {"rack": "r1"}}`, body)
}

func TestUsageCoversATasksDescendants(t *testing.T) {
	n := startNode(t)
	alloc := n.run(service, shell("busy", `(while :; do :; done) & `+idle), shell("calm", idle))
	n.running(alloc)
	type usage struct {
		Memory struct{ RSS uint64 }                  `json:"MemoryStats"`
		CPU    struct{ Percent, TotalTicks float64 } `json:"CpuStats"`
	}
	var stats struct {
		ResourceUsage usage
		Tasks         map[string]struct {
			ResourceUsage usage
			Pids          map[string]usage
		}
	}
	eventually(t, "the child's work shows", func() bool {
		_, body := n.get("allocation/" + alloc.ID + "/stats")
		stats.Tasks = nil
		must.NoError(t, json.Unmarshal([]byte(body), &stats))
		busy, calm := stats.Tasks["busy"], stats.Tasks["calm"]
		return len(busy.Pids) == 2 && busy.ResourceUsage.CPU.TotalTicks > 0 && len(calm.Pids) == 1 && calm.ResourceUsage.CPU.Percent == 0
	})
	must.Positive(t, stats.Tasks["calm"].ResourceUsage.Memory.RSS)
	must.Eq(t, stats.Tasks["busy"].ResourceUsage.Memory.RSS+stats.Tasks["calm"].ResourceUsage.Memory.RSS, stats.ResourceUsage.Memory.RSS)
}
