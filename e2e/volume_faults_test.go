package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func numbered(prefix string, count int) (ids []string) {
	for i := range count {
		ids = append(ids, fmt.Sprint(prefix, i))
	}
	return ids
}

func TestAllVolumesOfAGroupCountAgainstTheLimit(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newStorage(t, 1, "a")
	s.setLimit(s.plugins[0], "16")
	defer s.start().finish()
	server := s.leader()
	s.create("a", numbered("old", 10)...)
	server.submit(holding("old", numbered("old", 10)...))
	server.await("old", "running", 1)

	pair := job{name: "pair", count: 2}
	for _, id := range numbered("new", 4) {
		s.create("a", id+"[0]", id+"[1]")
		pair.group += csiVolume(id, id, soleWriter, "per_alloc = true")
	}
	server.submit(pair)
	server.await("pair", "running", 1)
	server.shows("AttachSlotsExhausted", "job", "explain", "pair")
	must.Len(t, 1, server.allocs("pair"))
	must.StrContains(t, server.berth("plugin", "status", "dirs"), "14/16")

	server.stop("old")
	server.await("pair", "running", 2)
	must.SliceEmpty(t, s.answered("ResourceExhausted"))
}

func TestPerAllocVolumesKeepEachReplicaInItsZone(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newStorage(t, 1, "a", "b", "c", "a")
	s.configure("loss", quickLoss)
	defer s.start().finish()
	server := s.leader()
	zones := []string{"a", "b", "c"}
	for i, zone := range zones {
		s.create(zone, fmt.Sprintf("db[%d]", i))
	}
	mustBeInItsZone := func(alloc *api.Allocation) {
		must.StrContains(t, server.berth("node", "status", "-json", alloc.NodeID), fmt.Sprintf(`"Zone": %q`, zones[alloc.Name[len("db.g[")]-'0']))
	}
	server.submit(job{name: "db", count: 3, group: csiVolume("data", "db", soleWriter, "per_alloc = true")})
	allocs := server.await("db", "running", 3)
	for _, alloc := range allocs {
		mustBeInItsZone(alloc)
	}

	lost := allocs[slices.IndexFunc(allocs, func(alloc *api.Allocation) bool { return alloc.Name == "db.g[0]" })]
	s.powerOff(s.pluginOf(lost), lost)
	server.shows("HeldByLostNode", "job", "explain", "db")
	server.shows("berth volume detach 'db[0]' "+lost.NodeID[:8], "volume", "status", "db[0]")
	server.berth("volume", "detach", "db[0]", lost.NodeID[:8])
	replacement := server.awaitReplacement(lost)
	must.NotEq(t, lost.NodeID, replacement.NodeID)
	mustBeInItsZone(replacement)
}

func TestTerminatedNodesVolumeMovesOnceItIsDetached(t *testing.T) {
	if !mounting(t) {
		return
	}
	s := newStorage(t, 1, "a", "a")
	s.configure("loss", quickLoss)
	defer s.start().finish()
	server := s.leader()
	s.create("a", "db")
	server.submitWriter(job{name: "db", group: csiVolume("data", "db", soleWriter, "")})
	lost := server.await("db", "running", 1)[0]
	server.shows(lost.ID, "alloc", "logs", lost.ID)

	// While the storage says that it is attached, the node may only be cut off.
	machine := s.pluginOf(lost)
	s.powerOff(machine, lost)
	server.shows("HeldByLostNode", "job", "explain", "db")
	eventuallyShows(t, "still attached", server.process.output)
	must.Eq(t, mountingCalls, s.mountCalls())
	must.Len(t, 1, server.allocs("db"))

	s.dropAttachments(machine)
	replacement := server.awaitReplacement(lost)
	server.shows(lost.ID+"\n"+replacement.ID, "alloc", "logs", replacement.ID)
}

// holdUp makes the next call of a method wait until release. It returns a function that waits for that call to arrive.
func (s *storage) holdUp(method string) (awaitCall, release func()) {
	var arrived atomic.Bool
	gate := make(chan struct{})
	s.intercept(method, func(forward func() error) error {
		if !arrived.Swap(true) {
			<-gate
		}
		return forward()
	})
	release = sync.OnceFunc(func() { close(gate) })
	s.t.Cleanup(release)
	return func() { eventuallyShows(s.t, "true", func() string { return fmt.Sprint(arrived.Load()) }) }, release
}

func TestDeposedLeadersAttachmentDoesNotOutliveItsUndoing(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newStorage(t, 3, "a", "a").start()
	defer s.finish()
	s.create("a", "db")
	awaitCall, release := s.holdUp("ControllerPublishVolume")
	defer release()
	old := s.leader()
	old.submit(holding("db", "db"))
	awaitCall()
	old.berth("job", "stop", "-detach", "-yes", "db")
	old.shows("detaching", "volume", "status", "db")
	old.kill()

	// The new leader is at work, and has the detachment wait behind the call that it did not make.
	s.create("a", "other")
	s.leader().submit(holding("other", "other"))
	s.leader().await("other", "running", 1)
	must.Eq(t, mountingCalls, s.mountCalls())
	release()
	s.leader().stop("other")
	s.awaitUnused()
}

func TestNewLeaderFinishesAnAttachmentAndADeletion(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newStorage(t, 1, "a").start()
	defer s.finish()
	server := s.leader()
	s.create("a", "db", "spare")
	awaitPublish, releasePublish := s.holdUp("ControllerPublishVolume")
	awaitDelete, releaseDelete := s.holdUp("DeleteVolume")
	server.submit(holding("db", "db"))
	server.spawn(program("berth"), "volume", "delete", "spare")
	awaitPublish()
	awaitDelete()
	server.kill()
	releasePublish()
	releaseDelete()

	server.start()
	server.await("db", "running", 1)
	must.Len(t, 1, server.allocs("db"))
	server.shows("no volume matches", "volume", "status", "spare")
}

func TestPluginErrorsFollowTheRetryRules(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newStorage(t, 1, "a").start()
	defer s.finish()
	server := s.leader()
	server.berth("volume", "create", server.volumeFile("db", soleWriter, `secrets { password = "hunter2" }`))
	failWith := func(method string, code codes.Code) {
		s.intercept(method, func(func() error) error { return status.Error(code, "tried with hunter2") })
	}
	failOnce := func(method string, code codes.Code) {
		var failed atomic.Bool
		s.intercept(method, func(forward func() error) error {
			if !failed.Swap(true) {
				return status.Error(code, "not now")
			}
			return forward()
		})
	}
	run := func(name string) {
		server.submit(job{name: name, group: csiVolume("db", "db", soleWriter, "") + neverAgain})
	}

	failWith("ControllerPublishVolume", codes.FailedPrecondition)
	run("patient")
	server.shows(`"Code": 9`, "volume", "status", "-json", "db")
	must.StrContains(t, server.berth("volume", "status", "db"), "FAILED_PRECONDITION: tried with [REDACTED]")
	must.StrContains(t, server.berth("alloc", "status", server.allocs("patient")[0].ID), "attaching  FAILED_PRECONDITION")
	for _, method := range []string{"NodeStageVolume", "NodePublishVolume", "NodeUnpublishVolume", "NodeUnstageVolume", "ControllerUnpublishVolume"} {
		failOnce(method, codes.Aborted)
	}
	s.intercept("ControllerPublishVolume", nil)
	server.await("patient", "running", 1)
	server.stop("patient")
	s.awaitUnused()
	must.Len(t, 5, s.answered("Aborted"))

	for i, method := range []string{"ControllerPublishVolume", "NodePublishVolume"} {
		failWith(method, codes.InvalidArgument)
		run(fmt.Sprint("refused", i))
		failed := server.await(fmt.Sprint("refused", i), "failed", 1)[0]
		must.StrContains(t, server.berth("alloc", "status", failed.ID), "INVALID_ARGUMENT: tried with [REDACTED]")
		s.awaitUnused()
		must.Len(t, 1, s.answered(method+" InvalidArgument"))
		s.intercept(method, nil)
	}
	must.StrNotContains(t, server.process.output()+s.clients[0].process.output(), "hunter2")
}

func TestMountsSurviveCrashesAndReboots(t *testing.T) {
	if !mounting(t) {
		return
	}
	s := newStorage(t, 1, "a").start()
	defer s.finish()
	server, p := s.leader(), s.plugins[0]
	s.create("a", "db")

	// The agent dies while the plugin mounts.
	awaitCall, release := s.holdUp("NodePublishVolume")
	server.submitWriter(job{name: "db", group: csiVolume("data", "db", soleWriter, "") + "restart {\ndelay = \"100ms\"\n}"})
	awaitCall()
	p.kill()
	release()
	eventuallyShows(t, "OK", func() string { return fmt.Sprint(s.answered("NodePublishVolume")) })
	p.start()
	alloc := server.await("db", "running", 1)[0]
	eventuallyShows(t, alloc.ID, func() string { return s.journal("db") })
	must.Len(t, 2, p.mounts())

	// It dies while the task runs, which nothing disturbs.
	before := s.mountCalls()
	p.kill()
	p.start()
	server.shows(alloc.ID, "alloc", "logs", alloc.ID)
	must.Eq(t, before, s.mountCalls())
	must.Eq(t, alloc.ID+"\n", s.journal("db"))

	// After a reboot the task gets its volume again, not the bare directory.
	s.powerOff(p, alloc)
	p.start()
	eventuallyShows(t, strings.Repeat(alloc.ID+"\n", 2), func() string { return s.journal("db") })
	must.Len(t, 2, p.mounts())

	// It dies between unpublishing and unstaging.
	awaitCall, release = s.holdUp("NodeUnstageVolume")
	server.berth("job", "stop", "-detach", "-yes", "db")
	awaitCall()
	must.Eq(t, -1, p.process.end(syscall.SIGKILL))
	must.SliceEmpty(t, s.answered("ControllerUnpublishVolume"))
	release()
}

func TestENIsTakeSlotsFromVolumes(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newStorage(t, 1, "a")
	client := s.clients[0]
	client.succeed("ip", "link", "add", "eth1", "type", "veth", "peer", "name", "switch1")
	client.configure("slots", "client {\nattachment_slots = 3\neni {\ndevices = [\"eth1\"]\nmanaged = true\n}\n}")
	defer s.start().finish()
	server := s.leader()
	server.applyPools(pool{name: "rack", network: "eni", addresses: "10.70.0.10-10.70.0.20"})
	server.submit(job{name: "web", group: onNetwork("eni")})
	server.await("web", "running", 1)

	s.create("a", "db[0]", "db[1]", "db[2]")
	server.submit(job{name: "db", count: 3, group: csiVolume("data", "db", soleWriter, "per_alloc = true")})
	server.await("db", "running", 2)
	server.shows("AttachSlotsExhausted", "job", "explain", "db")
	must.Len(t, 2, server.allocs("db"))
	server.stop("web")
	server.await("db", "running", 3)
}
