package allocdir

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

func TestOnlyAdmittedUsersEnter(t *testing.T) {
	testenv.Root(t)
	parent := t.TempDir()
	must.NoError(t, os.Chmod(filepath.Dir(parent), 0o711))
	dir := Dir(filepath.Join(parent, "alloc-id"))
	must.NoError(t, dir.Build([]string{"t"}))
	writers := func() (uids []uint32) {
		for _, uid := range []uint32{4321, 4322, 4323} {
			cmd := exec.Command("mktemp", "-p", dir.Secrets("t"))
			// One is in the agent's group, which must not count.
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: 4323 - uid}}
			if cmd.Run() == nil {
				uids = append(uids, uid)
			}
		}
		return uids
	}
	must.SliceEmpty(t, writers())

	must.NoError(t, os.Chmod(string(dir), openMode))
	must.True(t, dir.IsOpen())
	must.Len(t, 3, writers())
	must.NoError(t, dir.Admit(4322))
	must.False(t, dir.IsOpen())
	must.Eq(t, []uint32{4322}, writers())

	must.NoError(t, dir.Admit(4321, 0))
	must.NoError(t, dir.Admit())
	must.NoError(t, dir.Build([]string{"t"}))
	must.Eq(t, []uint32{4321, 4322}, writers())
}
