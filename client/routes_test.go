//go:build linux

package client_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

func sequence(last int) string {
	var text strings.Builder
	for i := 1; i <= last; i++ {
		text.WriteString(strconv.Itoa(i) + "\n")
	}
	return text.String()
}

func TestFollowLogsAcrossRotation(t *testing.T) {
	n := startNode(t)
	task := shell("main", awaitSignal+"seq 400000")
	alloc := newAlloc(batch, task)
	task.LogConfig.MaxFileSizeMB = 1
	n.assign(alloc)
	n.running(alloc)

	response, err := n.request("fs/logs/" + alloc.ID + "?task=main&type=stdout&follow=true")
	must.NoError(t, err)
	defer response.Body.Close()
	var log []byte
	var lastFile string
	for decoder := json.NewDecoder(response.Body); ; {
		var frame struct {
			Data []byte
			File string
		}
		err := decoder.Decode(&frame)
		if errors.Is(err, io.EOF) {
			break
		}
		must.NoError(t, err)
		if frame.File == "" {
			// Nothing is written until a heartbeat has come.
			n.proceed(alloc)
			continue
		}
		log = append(log, frame.Data...)
		lastFile = frame.File
	}
	want := sequence(400000)
	must.True(t, want == string(log))
	must.Eq(t, "alloc/logs/main.stdout.2", lastFile)

	for query, part := range map[string]string{
		"origin=end&offset=7": "400000\n", "origin=end": "", "origin=end&offset=1500000": want[len(want)-1500000:],
		"origin=end&offset=99999999": want, "offset=1048580": want[1048580:], "offset=99999999": "",
	} {
		code, body := n.get("fs/logs/" + alloc.ID + "?task=main&type=stdout&plain=true&" + query)
		must.Eq(t, http.StatusOK, code)
		must.True(t, part == body, must.Sprint(query))
	}
}

func TestLogLimits(t *testing.T) {
	n := startNode(t)
	loud, mute := shell("loud", "head -c 3500000 /dev/zero"), shell("mute", "echo hello")
	alloc := newAlloc(batch, loud, mute)
	loud.LogConfig.MaxFiles = 2
	loud.LogConfig.MaxFileSizeMB = 1
	mute.LogConfig.Disabled = true
	n.assign(alloc)
	must.Eq(t, "complete", n.released(alloc).ClientStatus)
	entries, err := os.ReadDir(n.path(alloc, "alloc/logs"))
	must.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	must.Eq(t, []string{"loud.stderr.0", "loud.stdout.2", "loud.stdout.3"}, names)
}

func TestRoutes(t *testing.T) {
	n := startNode(t)
	outside := filepath.Join(t.TempDir(), "outside")
	must.NoError(t, os.WriteFile(outside, []byte("hidden"), 0o644))
	alloc := n.run(service, shell("main", idle), hooked(shell("last", "true"), "poststop", false))
	n.running(alloc)
	must.NoError(t, os.WriteFile(n.path(alloc, "main/local/file"), []byte("0123456789"), 0o644))
	must.NoError(t, os.WriteFile(n.path(alloc, "main/secrets/key"), []byte("hidden"), 0o644))
	must.NoError(t, syscall.Mkfifo(n.path(alloc, "main/local/fifo"), 0o644))
	must.NoError(t, syscall.Mkfifo(n.path(alloc, "alloc/logs/main.stdout.1"), 0o644))
	for name, target := range map[string]string{
		"link": "file", "absolute": outside, "up": "../../..", "key": "../secrets/key", "keys": "../secrets",
	} {
		must.NoError(t, os.Symlink(target, n.path(alloc, "main/local/"+name)))
	}

	for _, c := range []struct {
		path string
		code int
		body string
	}{
		{"fs/ls/ID", 200, `"Name":"alloc","IsDir":true`},
		{"fs/ls/ID?path=/main/local", 200, `"Name":"fifo"`},
		{"fs/stat/ID?path=main/local/file", 200, `"Size":10`},
		{"fs/stat/ID?path=main/local/fifo", 200, `"FileMode":"prw`},
		{"fs/cat/ID?path=main/local/link", 200, "0123456789"},
		{"fs/logs/ID?task=main&type=stdout", 200, ""},
		{"allocation/ID/checks", 200, "{}"},
		{"fs/cat/ID?path=main/local/fifo", 400, "not a regular file"},
		{"fs/cat/ID?path=main", 400, "not a regular file"},
		{"fs/ls/ID?path=main/local/fifo", 400, "not a directory"},
		{"fs/cat/ID?path=main/local/file/x", 400, "not a directory"},
		{"fs/readat/ID?path=main/local/file&offset=-1", 400, "offset must be"},
		{"fs/logs/ID?task=other&type=stdout", 400, "unknown task"},
		{"fs/logs/ID?task=main", 400, "log type"},
		{"fs/logs/ID?task=main&type=stdout&follow=perhaps", 400, "follow must be"},
		{"fs/cat/ID?path=../x", 403, "outside"},
		{"fs/cat/ID?path=main/local/absolute", 403, "outside"},
		{"fs/ls/ID?path=main/local/up", 403, "outside"},
		{"fs/cat/ID?path=main/secrets/key", 403, "secrets"},
		{"fs/cat/ID?path=alloc/../main//secrets/key", 403, "secrets"},
		{"fs/readat/ID?path=main/local/key", 403, "secrets"},
		{"fs/stat/ID?path=main/local/keys/key", 403, "secrets"},
		{"fs/ls/ID?path=main/local/keys", 403, "secrets"},
		{"fs/cat/ID?path=nothing", 404, "no such file"},
		{"fs/logs/ID?task=last&type=stdout", 404, "has not started"},
		{"fs/ls/other", 404, "not on this node"},
	} {
		code, body := n.get(strings.Replace(c.path, "ID", alloc.ID, 1))
		must.Eq(t, c.code, code, must.Sprint(c.path, body))
		must.StrContains(t, body, c.body)
	}
	_, body := n.get("fs/readat/" + alloc.ID + "?path=main/local/file&offset=2&limit=3")
	must.Eq(t, "234", body)
}

func TestHostStats(t *testing.T) {
	n := startNode(t)
	n.until("it is connected", func() bool { return n.session != nil })
	_, body := n.get("stats")
	var stats struct {
		Memory        struct{ Total, Used uint64 }
		CPU           []struct{ Idle, TotalPercent float64 }
		AllocDirStats struct{ Size uint64 }
	}
	must.NoError(t, json.Unmarshal([]byte(body), &stats))
	must.Between(t, 1, stats.Memory.Used, stats.Memory.Total)
	must.Positive(t, stats.AllocDirStats.Size)
	must.SliceNotEmpty(t, stats.CPU)
	must.InDelta(t, 100, stats.CPU[0].Idle+stats.CPU[0].TotalPercent, 0.001)
}
