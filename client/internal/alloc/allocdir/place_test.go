package allocdir

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

func build(t *testing.T) Dir {
	d := Dir(filepath.Join(t.TempDir(), "id"))
	must.NoError(t, d.Build([]string{"web", "other"}))
	return d
}

func locate(t *testing.T, d Dir, path string) Place {
	place, err := d.Locate("web", OnHost, path)
	must.NoError(t, err)
	return place
}

func TestLocate(t *testing.T) {
	d := build(t)
	for _, c := range []struct {
		view       View
		path, want string
	}{
		{OnHost, "local/a", "web/local/a"},
		{OnHost, "/etc/a", "web/etc/a"},
		{OnHost, "../alloc/data/a", "alloc/data/a"},
		{OnHost, d.Shared() + "/a", "alloc/a"},
		{OnHost, "/alloc/a", "web/alloc/a"},
		{InImage, "/alloc/a", "alloc/a"},
		{InImage, "/alloc", "alloc"},
		{InImage, "/secrets/a", "web/secrets/a"},
		{InImage, "alloc/a", "web/alloc/a"},
		{InChroot, "alloc/a", "alloc/a"},
	} {
		place, err := d.Locate("web", c.view, c.path)
		must.NoError(t, err)
		must.Eq(t, c.want, place.String())
	}
	must.NoError(t, os.Mkdir(d.Workspace("other"), 0o700))
	for _, path := range []string{"../.draft-other/tree/a", "..", "../.owner", "../../a", d.Shared() + "/../../a"} {
		_, err := d.Locate("web", OnHost, path)
		must.ErrorContains(t, err, "neither a task's directory")
	}
}

func TestLinksLeadNowhere(t *testing.T) {
	d, outside := build(t), t.TempDir()
	for _, dir := range []string{outside, d.Secrets("other")} {
		must.NoError(t, os.WriteFile(dir+"/file", []byte("kept"), 0o600))
	}
	for name, target := range map[string]string{"out": outside, "sibling": "../../other/secrets"} {
		must.NoError(t, os.Symlink(target, filepath.Join(d.Local("web"), name)))
		place := locate(t, d, "local/"+name+"/file")
		_, err := place.Read(100)
		must.ErrorContains(t, err, "escapes")
		must.ErrorContains(t, place.Write(strings.NewReader("new"), 0o644, Agent), "escapes")
		must.ErrorContains(t, locate(t, d, "local/"+name+"/dir").MakeDirs(Agent), "escapes")
	}
	// A link at the destination itself is replaced.
	must.NoError(t, os.Symlink(outside+"/file", d.Local("web")+"/last"))
	must.NoError(t, locate(t, d, "local/last").Write(strings.NewReader("new"), 0o644, Agent))
	must.FileContains(t, d.Local("web")+"/last", "new")
	must.FileContains(t, outside+"/file", "kept")
}

func TestReadTakesOnlySmallRegularFiles(t *testing.T) {
	d := build(t)
	must.NoError(t, syscall.Mkfifo(d.Local("web")+"/pipe", 0o600))
	_, err := locate(t, d, "local/pipe").Read(100)
	must.ErrorContains(t, err, "not a regular file")
	place := locate(t, d, "new/dir/file")
	must.NoError(t, place.Write(strings.NewReader("four"), 0o644, Agent))
	_, err = place.Read(3)
	must.ErrorContains(t, err, "larger than 3 bytes")
	must.ErrorContains(t, locate(t, d, "local").Write(strings.NewReader(""), 0o644, Agent), "is a directory: name a file")
}

func TestInheritLeavesLinksBehind(t *testing.T) {
	previous, next := build(t), build(t)
	must.NoError(t, os.WriteFile(previous.Local("web")+"/a", []byte("kept"), 0o644))
	must.NoError(t, os.Remove(previous.Local("other")))
	must.NoError(t, os.Symlink(previous.Local("web"), previous.Local("other")))
	for range 2 {
		must.NoError(t, next.Inherit(previous, []string{"web", "other", "new"}))
	}
	must.FileContains(t, next.Local("web")+"/a", "kept")
	info, err := os.Lstat(next.Local("other"))
	must.NoError(t, err)
	must.True(t, info.IsDir())
}

func TestLookupOwner(t *testing.T) {
	owner, err := LookupOwner("54321:99", InImage)
	must.NoError(t, err)
	must.Eq(t, Owner{54321, 99}, owner)
	owner, err = LookupOwner("root", OnHost)
	must.NoError(t, err)
	must.Eq(t, Owner{0, 0}, owner)
	_, err = LookupOwner("nobody", InImage)
	must.ErrorContains(t, err, "set user to the number")
	_, err = LookupOwner("no-such-user", OnHost)
	must.ErrorContains(t, err, "does not exist")
}

func TestSecretsStayInMemory(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	d := build(t)
	for range 2 {
		must.NoError(t, d.MountSecrets("web", 1))
	}
	must.True(t, d.SecretsMounted("web"))
	err := locate(t, d, "secrets/big").Write(strings.NewReader(strings.Repeat("x", 2<<20)), 0o600, Agent)
	must.ErrorContains(t, err, "raise secrets")
	must.NoError(t, locate(t, d, "secrets/small").Write(strings.NewReader("x"), 0o600, Agent))

	must.NoError(t, os.Remove(d.Secrets("other")))
	must.NoError(t, os.Symlink(t.TempDir(), d.Secrets("other")))
	must.Error(t, d.MountSecrets("other", 1))

	must.NoError(t, d.Remove())
	must.DirNotExists(t, string(d))
}

func TestPlaceStaysInTheAllocation(t *testing.T) {
	d, outside := build(t), t.TempDir()
	place := locate(t, d, "file")
	must.NoError(t, os.RemoveAll(d.Task("web")))
	must.NoError(t, os.Symlink(outside, d.Task("web")))
	must.ErrorContains(t, place.Write(strings.NewReader("new"), 0o644, Agent), "escapes")
	must.FileNotExists(t, outside+"/file")
}

func TestBuildingAgainFollowsNoLink(t *testing.T) {
	d := build(t)
	token := d.Secrets("other") + "/token"
	must.NoError(t, os.WriteFile(token, nil, 0o600))
	for name, target := range map[string]string{"/local": "../other/secrets/token", "/tmp": t.TempDir()} {
		must.NoError(t, os.Remove(d.Task("web")+name))
		must.NoError(t, os.Symlink(target, d.Task("web")+name))
	}
	must.NoError(t, d.Build([]string{"web", "other"}))
	must.FileMode(t, token, 0o600)
}

func TestSecretsAreUnmountedWhateverTheTasksName(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	const task = "no\u00a0break"
	d := build(t)
	must.NoError(t, d.Build([]string{task}))
	must.NoError(t, d.MountSecrets(task, 1))
	must.NoError(t, d.RemoveSecrets([]string{task}))
	must.DirNotExists(t, d.Secrets(task))
}
