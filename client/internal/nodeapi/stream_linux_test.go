package nodeapi

import (
	"encoding/json"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestFollowedFileTellsOfTruncationAndDeletion(t *testing.T) {
	dir := allocdir.Dir(t.TempDir())
	client := serveNode(t, Node{}, runner.Status{Dir: dir, Group: &structs.TaskGroup{}})
	path := filepath.Join(string(dir), "file")
	must.NoError(t, os.WriteFile(path, []byte("first line"), 0o644))
	body, err := client.Stream(t.Context(), "client/fs/stream/a", url.Values{"path": {"file"}, "origin": {"end"}, "offset": {"4"}})
	must.NoError(t, err)
	defer body.Close()
	frames := json.NewDecoder(body)
	next := func() (f api.StreamFrame) {
		for f.File == "" {
			must.NoError(t, frames.Decode(&f))
		}
		return f
	}

	must.Eq(t, api.StreamFrame{Data: []byte("line"), File: "file", Offset: 10}, next())
	must.NoError(t, os.Truncate(path, 5))
	must.Eq(t, fileTruncated, next().FileEvent)
	must.Eq(t, "first", string(next().Data))
	must.NoError(t, os.Remove(path))
	must.Eq(t, fileDeleted, next().FileEvent)
	must.ErrorIs(t, frames.Decode(new(api.StreamFrame)), io.EOF)

	for path, want := range map[string]string{"/": "not a regular file", "t/secrets/key": "secrets", "../other": "outside"} {
		_, err := client.Stream(t.Context(), "client/fs/stream/a", url.Values{"path": {path}})
		must.ErrorContains(t, err, want)
	}
}
