package dockertest

import (
	"archive/tar"
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// busyboxLayer returns the archive of a root with a static busybox, and with mark in the file /mark.
func busyboxLayer(t *testing.T, mark string) []byte {
	t.Helper()
	path := testenv.Program(t, "busybox")
	program, err := os.ReadFile(path)
	must.NoError(t, err)
	applets, err := exec.Command(path, "--list").Output()
	must.NoError(t, err)

	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	add := func(header tar.Header, content []byte) {
		header.Size = int64(len(content))
		must.NoError(t, archive.WriteHeader(&header))
		_, err := archive.Write(content)
		must.NoError(t, err)
	}
	add(tar.Header{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o755}, nil)
	add(tar.Header{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777}, nil)
	add(tar.Header{Name: "bin/busybox", Mode: 0o755}, program)
	add(tar.Header{Name: "mark", Mode: 0o644}, []byte(mark+"\n"))
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			add(tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox", Mode: 0o777}, nil)
		}
	}
	must.NoError(t, archive.Close())
	return layer.Bytes()
}
