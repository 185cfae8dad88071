package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
)

// mounting is isolated for a test whose tasks see their volumes, which takes the exec driver.
func mounting(t *testing.T) bool {
	t.Helper()
	testenv.Program(t, "runc")
	return isolated(t)
}

var (
	mountingCalls   = []string{"ControllerPublishVolume OK", "NodeStageVolume OK", "NodePublishVolume OK"}
	unmountingCalls = []string{"NodeUnpublishVolume OK", "NodeUnstageVolume OK", "ControllerUnpublishVolume OK"}
)

func TestZonalVolumeKeepsItsDataThroughAReschedule(t *testing.T) {
	if !mounting(t) {
		return
	}
	s := newStorage(t, 1, "a", "a", "b").start()
	defer s.finish()
	server := s.leader()
	s.create("a", "db")
	server.submitWriter(job{name: "db", group: csiVolume("data", "db", soleWriter, "")})
	first := server.await("db", "running", 1)[0]
	server.shows(first.ID, "alloc", "logs", first.ID)

	server.berth("node", "eligibility", "-disable", first.NodeID)
	server.berth("alloc", "stop", "-detach", first.ID)
	second := server.awaitReplacement(first)
	must.SliceContainsAll(t, []string{"client1", "client2"}, []string{s.pluginOf(first).name, s.pluginOf(second).name})
	server.shows(first.ID+"\n"+second.ID, "alloc", "logs", second.ID)
	must.Eq(t, slices.Concat(mountingCalls, unmountingCalls, mountingCalls), s.mountCalls())

	server.berth("node", "eligibility", "-disable", second.NodeID)
	server.berth("alloc", "stop", "-detach", second.ID)
	server.shows("ZoneMismatch", "job", "explain", "db")
	must.StrContains(t, server.berth("job", "explain", "db"), "zone a")
}

func TestOutsideAttachmentTakesTheLastSlot(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newStorage(t, 1, "a", "a")
	full, other := s.plugins[0], s.plugins[1]
	s.setLimit(full, "2")
	defer s.start().finish()
	server := s.leader()
	s.create("a", "first", "second")
	prefersFull := func(j job) job {
		j.group += neverAgain + "\naffinity {\nattribute = \"${node.unique.name}\"\nvalue = \"client1\"\nweight = 100\n}"
		return j
	}
	server.submit(prefersFull(holding("first", "first")))
	must.Eq(t, full.nodeID(), server.await("first", "running", 1)[0].NodeID)

	writeFile(t, s.nodeFile(full, "attached", "somebody-elses"), "")
	server.submit(prefersFull(holding("second", "second")))
	moved := server.await("second", "running", 1)[0]
	must.Eq(t, other.nodeID(), moved.NodeID)
	must.Nil(t, moved.RescheduleTracker)
	tried := server.allocs("second")
	must.Len(t, 2, tried)
	must.Eq(t, full.nodeID(), tried[0].NodeID)
	must.StrContains(t, tried[0].ClientDescription, "RESOURCE_EXHAUSTED")
	eventuallyShows(t, "limit 1.", func() string { return s.limitOf(full) }) // long before its refresh_period is over
}

func TestRaisedLimitWakesAWaitingJob(t *testing.T) {
	if !isolated(t) {
		return
	}
	s := newStorage(t, 1, "a")
	p := s.plugins[0]
	s.setLimit(p, "1")
	defer s.start().finish()
	server := s.leader()
	s.create("a", "first", "second")
	server.submit(holding("first", "first"))
	server.await("first", "running", 1)
	server.submit(holding("second", "second"))
	server.shows("AttachSlotsExhausted", "job", "explain", "second")

	// The reload shortens the period, and reads the limit at once, which fails.
	s.setLimit(p, "many")
	p.plugIn(`refresh_period = "10s"`)
	must.NoError(t, p.process.cmd.Process.Signal(syscall.SIGHUP))
	eventuallyShows(t, "keeping the last", p.process.output)
	must.Eq(t, "limit 1.", s.limitOf(p))
	must.StrContains(t, server.berth("plugin", "status", "dirs"), "Nodes Healthy       = 1/1")
	must.StrNotContains(t, p.process.output(), "restart the agent")

	s.setLimit(p, "2")
	server.await("second", "running", 1)
	must.Len(t, 1, server.allocs("second"))
}

func TestAllocationsOfANodeShareAnAttachment(t *testing.T) {
	if !mounting(t) {
		return
	}
	const mode = "multi-node-multi-writer"
	s := newStorage(t, 1, "a")
	s.setLimit(s.plugins[0], "1")
	defer s.start().finish()
	server := s.leader()
	server.berth("volume", "create", server.volumeFile("shared", mode, ""))
	server.submitWriter(job{name: "writer", group: csiVolume("data", "shared", mode, "")})
	writer := server.await("writer", "running", 1)[0]
	server.shows(writer.ID, "alloc", "logs", writer.ID)
	server.submitWriter(job{name: "reader", group: csiVolume("data", "shared", mode, "read_only = true"),
		script: "cat /data/journal; touch /data/x 2>&1; exec sleep 600"})
	reader := server.await("reader", "running", 1)[0]
	server.shows(writer.ID+"\ntouch: cannot touch '/data/x': Read-only file system", "alloc", "logs", reader.ID)
	must.Len(t, 3, s.clients[0].mounts())

	server.stop("writer")
	eventually(t, func() error {
		if status := server.berth("volume", "status", "shared"); strings.Contains(status, writer.ID[:8]) {
			return fmt.Errorf("the writer still has a claim:\n%s", status)
		}
		return nil
	})
	must.Len(t, 2, s.clients[0].mounts())
	server.stop("reader")
	s.awaitUnused()
	must.Eq(t, slices.Concat(mountingCalls, mountingCalls[1:], unmountingCalls[:1], unmountingCalls), s.mountCalls())
}

func TestHostVolumes(t *testing.T) {
	if !mounting(t) {
		return
	}
	a, dir := newAgent(localhost(t), "-dev"), t.TempDir()
	must.NoError(t, os.Chmod(dir, 0o777))
	offer := func(more string) {
		a.configure("volumes", fmt.Sprintf("client {\nhost_volume \"files\" {\npath = %q\n%s\n}\n}", dir, more))
	}
	offer("read_only = true")
	a.start()
	a.submitWriter(job{name: "writer", group: "volume \"data\" {\ntype = \"host\"\nsource = \"files\"\n}"})
	a.shows("VolumeNotFound", "job", "explain", "writer")

	offer("")
	must.NoError(t, a.process.cmd.Process.Signal(syscall.SIGHUP))
	writer := a.await("writer", "running", 1)[0]
	eventuallyShows(t, writer.ID, func() string {
		text, _ := os.ReadFile(dir + "/journal")
		return string(text)
	})
	must.StrContains(t, a.berth("node", "status", "-self"), dir)
}

// The example's job runs the plugin as a task. An agent in development leaves
// nothing mounted, though it stops the plugin together with its users.
func TestExamplePluginRunsAsAJob(t *testing.T) {
	if !mounting(t) {
		return
	}
	checkout(t)
	must.NoError(t, os.Symlink(program("csi-plugin"), ".build/csi-plugin"))
	a := devAgent(t)
	a.berth("job", "run", "-detach", "-var", "root="+t.TempDir(), "examples/csi-plugin/plugin.nomad.hcl")
	a.shows("Nodes Healthy       = 1/1", "plugin", "status", "dirs")
	must.StrContains(t, a.berth("volume", "create", "examples/csi-plugin/volume.hcl"), "in zone-a")
	a.berth("job", "run", "-detach", "examples/csi-plugin/journal.nomad.hcl")
	first := a.await("journal", "running", 1)[0]
	a.shows(first.ID, "alloc", "logs", first.ID)
	a.berth("alloc", "stop", "-detach", first.ID)
	a.shows(first.ID, "alloc", "logs", a.awaitReplacement(first).ID)

	must.Len(t, 2, a.mounts())
	must.Zero(t, a.process.end(syscall.SIGTERM))
	must.SliceEmpty(t, a.mounts())
}

func TestPluginTaskThatNeverAnswersFails(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	text := strings.Replace(job{name: "mute", group: neverAgain}.String(), "config {",
		"csi_plugin {\nid = \"mute\"\ntype = \"node\"\nhealth_timeout = \"1s\"\n}\nconfig {", 1)
	a.berth("job", "run", "-detach", writeFile(t, a.path("mute.nomad.hcl"), text))
	failed := a.await("mute", "failed", 1)[0]
	must.StrContains(t, a.berth("alloc", "status", failed.ID), "health_timeout")
	a.shows("No plugins found", "plugin", "status")
}

func TestNomadCLIManagesVolumes(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	s := newStorage(t, 1, "a").start()
	defer s.finish()
	server := s.leader()
	must.StrContains(t, server.succeed(nomad, "plugin", "status"), "directories.example")
	must.StrContains(t, server.succeed(nomad, "plugin", "status", "-verbose", "dirs"), "STAGE_UNSTAGE_VOLUME")

	const hidden = `secrets { password = "hunter2" }
		mount_options { mount_flags = ["key=swordfish"] }
		`
	must.StrContains(t, server.succeed(nomad, "volume", "create", server.volumeFile("db", soleWriter, hidden+`name = "orders"
		capacity_min = "1GiB"
		topology_request { required { topology { segments { "topology.kubernetes.io/zone" = "a" } } } }`)), "Created external volume dir-")
	server.submit(holding("db", "db"))
	alloc := server.await("db", "running", 1)[0]
	must.StrContains(t, server.succeed(nomad, "volume", "status"), "db")
	must.StrContains(t, server.succeed(nomad, "volume", "status", "-verbose"), "client1") // from the plugin's own list
	must.StrContains(t, server.succeed(nomad, "volume", "status", "db"), alloc.ID[:8])
	server.succeed(nomad, "alloc", "status", "-verbose", alloc.ID)
	must.StrContains(t, server.succeed(nomad, "node", "status", "-verbose", alloc.NodeID), "CSI Volumes\nID  Name")
	shown := server.succeed(nomad, "volume", "status", "-json", "db") + server.berth("volume", "status", "-json") + server.process.output()
	must.StrContains(t, shown, "[REDACTED]")
	must.StrNotContains(t, shown, "hunter2")
	must.StrNotContains(t, shown, "swordfish")

	for _, refused := range [][]string{{"deregister", "db"}, {"delete", "db"}, {"detach", "db", alloc.NodeID}} {
		must.StrContains(t, server.exits(1, nomad, append([]string{"volume"}, refused...)...), alloc.ID)
	}
	must.StrContains(t, server.exits(1, program("berth"), "volume", "deregister", "-force", "db"), alloc.ID)
	server.stop("db")
	s.awaitUnused()
	server.succeed(nomad, "volume", "detach", "db", alloc.NodeID)

	volume, _, err := server.api.CSIVolumes().Info("db", nil)
	must.NoError(t, err)
	_, err = server.api.CSIVolumes().Register(volume, nil) // what was read can be written back
	must.NoError(t, err)
	server.succeed(nomad, "volume", "deregister", "db")
	must.StrContains(t, server.exits(1, nomad, "volume", "register", server.volumeFile("db", soleWriter, `external_id = "wrong"`)), "NOT_FOUND")
	server.succeed(nomad, "volume", "register", server.volumeFile("db", soleWriter, fmt.Sprintf("external_id = %q", volume.ExternalID)))
	server.succeed(nomad, "volume", "delete", "-secret", "password=hunter2", "db")
	must.DirNotExists(t, s.root+"/volumes/"+volume.ExternalID)
	must.StrContains(t, server.berth("volume", "status"), "No volumes found")

	// The route by which the leader calls plugins is not the API's.
	_, err = server.api.Raw().Write("/internal/csi?node_id="+alloc.NodeID, nil, nil, nil)
	must.ErrorContains(t, err, "has no route")
}

func TestPluginInAContainerMountsForOtherContainers(t *testing.T) {
	if !isolated(t) {
		return
	}
	a, root := newAgent(localhost(t), "-dev"), t.TempDir()
	// As systemd has it for the whole of a host.
	a.succeed("sh", "-ec", `mount --bind "$0" "$0"; mount --make-shared "$0"`, a.dir)
	t.Cleanup(func() { localhost(t).succeed("umount", "--lazy", a.dir) })
	a.withDocker("allow_privileged = true\nallow_caps = [\"sys_admin\"]\nvolumes { enabled = true }")
	a.start()

	// Mounting is all that this plugin needs of privileged = true, which not every test machine can grant.
	settings := fmt.Sprintf(`cap_add = ["sys_admin"]
		security_opt = ["apparmor=unconfined"]
		volumes = [%q, %q]`, program("csi-plugin")+":/plugin", root+":/store")
	a.runGroup("dirs", strings.Replace(containerTask("plugin", dockertest.Image, "exec /plugin -root /store -node n -zone a", settings),
		"resources {", "csi_plugin {\nid = \"dirs\"\ntype = \"monolith\"\n}\nresources {", 1))
	a.shows("Nodes Healthy       = 1/1", "plugin", "status", "dirs")
	a.berth("volume", "create", a.volumeFile("db", soleWriter, ""))
	first := a.runGroup("db", csiVolume("data", "db", soleWriter, ""), strings.Replace(containerTask("t", dockertest.Image, writeJournal, ""),
		"resources {", dataMount+"\nresources {", 1))
	a.shows(first.ID, "alloc", "logs", first.ID)
	must.Len(t, 2, a.mounts())
	a.berth("alloc", "stop", "-detach", first.ID)
	second := a.awaitReplacement(first)
	a.shows(first.ID+"\n"+second.ID, "alloc", "logs", second.ID)

	a.stop("db")
	eventuallyShows(t, "[]", func() string { return fmt.Sprint(a.mounts()) })
}
