//go:build linux

package client_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestRegistration(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.edit(func() { n.leaderless = true })
	c, stop := n.start()
	n.until("it has tried twice", func() bool { return n.refusals >= 2 })
	n.edit(func() { n.leaderless = false })
	<-c.Registered()
	n.until("it sends heartbeats", func() bool { return n.heartbeats >= 2 })

	n.edit(func() { n.known, n.registrations = false, nil })
	n.until("it registers again", func() bool { return len(n.registrations) > 0 })

	must.NoError(t, os.MkdirAll(n.config.Node.CNIConfigDir, 0o755))
	must.NoError(t, os.WriteFile(filepath.Join(n.config.Node.CNIConfigDir, "broken.conflist"), []byte("{"), 0o644))
	c.Reload()
	n.until("it registers the change", func() bool { return len(n.registrations[len(n.registrations)-1].Node.NetworkFaults) == 1 })

	stop()
	again, _ := n.start()
	<-again.Registered()
	n.edit(func() {
		first, last := n.registrations[0], n.registrations[len(n.registrations)-1]
		must.Eq(t, first.Credentials, last.Credentials)
		must.Eq(t, c.NodeID(), last.Node.ID)
	})
}

func TestReportsOutlastALostConnection(t *testing.T) {
	n := startNode(t)
	alloc := n.run(batch, shell("main", awaitSignal))
	n.running(alloc)
	n.edit(func() { n.leaderless = true })
	n.dropConnections()
	n.proceed(alloc)
	eventually(t, "it is torn down", func() bool {
		_, err := os.Stat(n.path(alloc, "main/secrets"))
		return err != nil
	})
	n.edit(func() { n.leaderless = false })
	must.Eq(t, structs.AllocClientComplete, n.released(alloc).ClientStatus)
}

func TestStopOfAnAllocationNeverSeen(t *testing.T) {
	n := startNode(t)
	alloc := newAlloc(service, shell("main", idle), hooked(shell("last", idle), "poststop", false))
	must.Eq(t, structs.AllocClientComplete, n.stopAlloc(alloc).ClientStatus)
	must.DirNotExists(t, n.path(alloc, ""))
}

func TestCompleteListStopsTheRest(t *testing.T) {
	n := startNode(t)
	kept, dropped := n.run(service, shell("main", notePID+idle)), n.run(service, shell("main", idle))
	n.running(kept)
	n.running(dropped)
	n.edit(func() {
		delete(n.allocs, dropped.ID)
		n.known = false
	})
	n.released(dropped)
	must.True(t, alive(n.words(kept, "alloc/pids", 1)[0]))
}

func TestEndedAllocationNeverStartsAgain(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	_, stop := n.start()
	alloc := n.run(batch, shell("main", notePID))
	n.released(alloc)
	n.assign(alloc)
	n.released(alloc)
	stop()
	n.assign(alloc)
	n.start()
	n.released(alloc)
	must.Len(t, 1, n.words(alloc, "alloc/pids", 0))
}

func TestUnusableStateIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	_, stop := n.start()
	alloc := n.run(batch, shell("main", "true"))
	n.released(alloc)
	_, err := client.New(n.config)
	must.ErrorContains(t, err, "another agent is using")
	stop()

	for _, name := range []string{"supervisor/runs/" + alloc.ID + ".json", "allocations/" + alloc.ID + ".json", "node.json"} {
		path := filepath.Join(n.config.StateDir, name)
		original, missing := os.ReadFile(path)
		for content, complaint := range map[string]string{
			`{"Format":2,"Data":7}`: "run a newer version", `{"Format":1,"Da`: "is damaged", `{"Format":1}`: "is damaged", ``: "is damaged",
		} {
			must.NoError(t, os.WriteFile(path, []byte(content), 0o600))
			_, err := client.New(n.config)
			must.ErrorContains(t, err, path)
			must.ErrorContains(t, err, complaint)
			after, err := os.ReadFile(path)
			must.NoError(t, err)
			must.Eq(t, content, string(after))
		}
		must.NoError(t, os.Remove(path))
		if missing == nil {
			must.NoError(t, os.WriteFile(path, original, 0o600))
		}
	}
}
