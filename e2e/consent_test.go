package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/testenv"
)

func TestAnUpgradedNodeKeepsItsTasksAndAsksForConsent(t *testing.T) {
	testenv.Root(t)
	testenv.Program(t, "runc")
	release := testenv.Release(t, feature.First)
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-server", "-client", "-network-interface", "lo")
	must.NoError(t, os.Chmod(filepath.Dir(a.dir), 0o711))
	a.configure("chroot", fmt.Sprintf(`client { chroot_env = {
		"/bin" = "/bin", "/lib" = "/lib", "/lib64" = "/lib64", "/usr" = "/usr", %q = "/all"
	} }`, a.path("keys")))
	must.NoError(t, os.Mkdir(a.path("keys"), 0o755))
	writeFile(t, a.path("keys", "public"), "public\n")
	must.NoError(t, os.Symlink(writeFile(t, a.path("keys", "agent.hcl"), "# private\n"), a.path("conf", "linked.hcl")))
	a.binary = release
	a.start()
	hostPIDs := func(name string) string {
		file := a.execJob(job{name: name}, "")
		text, err := os.ReadFile(file)
		must.NoError(t, err)
		return writeFile(t, file, strings.Replace(string(text), "config {", "config {\npid_mode = \"host\"", 1))
	}
	a.berth("job", "run", "-detach", hostPIDs("old"))
	a.submit(job{name: "plain", task: `user = "nobody"`})
	old, plain := a.await("old", "running", 1)[0], a.await("plain", "running", 1)[0]

	a.kill()
	a.binary = program("berth")
	a.start()
	writes := func(uid, allocID string) string {
		_, code := a.try("setpriv", "--reuid", uid, "--regid", uid, "--clear-groups", "mktemp", "-p", a.path("data", "alloc", allocID, "t", "secrets"))
		return fmt.Sprint(code == 0, " ")
	}
	eventuallyShows(t, "false false true", func() string { return writes("4321", plain.ID) + writes("65534", old.ID) + writes("65534", plain.ID) })

	eventuallyShows(t, "cannot start here again: alloc_id="+old.ID, a.process.output)
	must.StrContains(t, a.berth("job", "validate", hostPIDs("new")), "allow_host_modes")
	a.berth("job", "run", "-detach", hostPIDs("new"))
	a.berth("job", "run", "-detach", a.execJob(job{name: "root"}, `user = "root"`))
	a.shows(`add "pid" or "ipc" to allow_host_modes`, "job", "status", "new")
	a.shows("NodeForbids", "job", "status", "root")
	must.SliceEmpty(t, append(a.allocs("new"), a.allocs("root")...))

	// Only the node learns this user's name.
	a.berth("job", "run", "-detach", a.execJob(job{name: "sly", kind: "batch", group: neverAgain}, `user = "$${WHO}"
		template {
		  data        = "WHO=root"
		  destination = "local/env"
		  env         = true
		}`))
	a.shows("user.denylist", "alloc", "status", "-verbose", a.await("sly", "failed", 1)[0].ID)

	a.kill()
	a.configure("consent", `plugin "exec" { config { allow_host_modes = ["pid"] } }`)
	a.start()
	fresh := a.await("new", "running", 1)[0]
	must.Eq(t, "public\nSeccomp:\t2", strings.TrimSpace(a.berth("alloc", "exec", fresh.ID, "sh", "-c", "cat /all/*; grep Seccomp: /proc/self/status")))
	for name, before := range map[string]string{"old": old.ID, "plain": plain.ID} {
		now := a.await(name, "running", 1)[0]
		must.Eq(t, before, now.ID)
		must.Zero(t, now.TaskStates["t"].Restarts)
	}
}
