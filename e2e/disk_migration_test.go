package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// migrating makes its data once, and prints a description of it at each start.
func migrating(group string) job {
	return job{
		name: "db", group: "ephemeral_disk { migrate = true }\n" + group,
		script: `if [ ! -e local/link ]; then
			head -c 16000000 /dev/urandom > ../alloc/data/rows; chown 12:34 ../alloc/data/rows; chmod 640 ../alloc/data/rows
			ln ../alloc/data/rows local/same; ln -s ../../alloc/data/rows local/link
		fi
		echo "$(ls -ln --full-time local/same local/link; cksum local/link) end"; exec sleep 600`,
	}
}

// awaitDescription returns what an allocation of migrating has printed.
func (a *agent) awaitDescription(alloc *api.Allocation) string {
	a.t.Helper()
	a.shows(" end", "alloc", "logs", alloc.ID)
	return a.berth("alloc", "logs", alloc.ID)
}

// awaitCopied waits until an allocation has more than some percentage of its data, and returns how much.
func (a *agent) awaitCopied(alloc *api.Allocation, above int) (percent int) {
	a.t.Helper()
	eventually(a.t, func() error {
		status := a.berth("alloc", "status", alloc.ID)
		if match := regexp.MustCompile(`copying from \w+: (\d+)% of 15.3 MiB\n`).FindStringSubmatch(status); match != nil {
			percent, _ = strconv.Atoi(match[1])
		}
		if percent <= above {
			return fmt.Errorf("no more than %d%% is copied:\n%s", above, status)
		}
		return nil
	})
	return percent
}

func TestDiskMigratesThroughCrashesOfBothNodes(t *testing.T) {
	testenv.Program(t, "tc")
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2).start()
	server := c.servers[0]
	// The copy takes longer than the replacement has to become healthy.
	server.submit(migrating(`update {
		healthy_deadline = "5s"
	}`))
	original := server.await("db", "running", 1)[0]
	want := server.awaitDescription(original)
	server.shows("successful", "job", "deployments", "db")
	source := c.clientOf(original)
	source.succeed("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "6mbit", "burst", "64kb", "latency", "100ms")

	// The new version may not stay, and so is copied as part of a deployment.
	server.submit(migrating(fmt.Sprintf(`update {
		healthy_deadline = "5s"
	}
	constraint {
		attribute = "${node.unique.id}"
		operator  = "!="
		value     = %q
	}`, original.NodeID)))
	successor := server.await("db", "pending", 1)[0]
	drain := server.spawn(program("berth"), "node", "drain", "-enable", original.NodeID)
	target := c.clientOf(successor)

	copied := server.awaitCopied(successor, 0)
	target.kill()
	target.start()
	server.shows("resuming after", "alloc", "status", successor.ID)
	copied = server.awaitCopied(successor, copied)
	source.kill()
	server.shows("is not connected", "alloc", "status", successor.ID)
	source.start()
	server.awaitCopied(successor, copied)
	must.True(t, drain.running())
	must.RegexMatch(t, regexp.MustCompile(`DataCopying: .* \d+% of 15.3 MiB`), drain.output())
	must.FileExists(t, source.allocPath(original, "alloc/data/rows"))

	source.succeed("tc", "qdisc", "del", "dev", "eth0", "root")
	must.Zero(t, drain.wait())
	must.Eq(t, want, server.awaitDescription(successor))
	server.shows("successful", "job", "deployments", "-latest", "db")
	eventually(t, func() error {
		if _, err := os.Stat(source.allocPath(original, "alloc/data")); err == nil {
			return fmt.Errorf("%s still has the data", source.address)
		}
		return nil
	})
	must.Eq(t, want, server.awaitDescription(original))
}

func TestDiskOfALostNodeIsWaitedFor(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2).start()
	server := c.servers[0]
	server.submit(migrating(""))
	original := server.await("db", "running", 1)[0]
	want := server.awaitDescription(original)
	source := c.clientOf(original)
	source.kill()

	server.shows("is down: start its agent", "job", "status", "db")
	successor := server.await("db", "pending", 1)[0]
	source.start()
	must.Eq(t, want, server.awaitDescription(successor))
}

func TestFailedCopyKeepsTheOriginal(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 1).start()
	server, source := c.servers[0], c.clients[0]
	server.submit(migrating(`reschedule {
		attempts  = 0
		unlimited = false
	}`))
	original := server.await("db", "running", 1)[0]
	want := server.awaitDescription(original)

	target := c.addClient()
	target.mountDisk()
	target.start()
	resize := func(size string) { localhost(t).succeed("mount", "-o", "remount,"+size, target.path("data")) }
	resize("size=8m")
	drain := server.spawn(program("berth"), "node", "drain", "-enable", original.NodeID)
	failed := server.await("db", "failed", 1)[0]
	must.StrContains(t, failed.ClientDescription, "no space left on device; the data stays with allocation "+original.ID[:8])
	eventuallyShows(t, "the last copy failed", drain.output)
	server.berth("system", "gc")
	must.FileExists(t, source.allocPath(original, "alloc/data/rows"))

	resize(diskSize)
	server.berth("alloc", "stop", "-detach", failed.ID)
	must.Zero(t, drain.wait())
	must.Eq(t, want, server.awaitDescription(server.await("db", "running", 1)[0]))
}
