package snapshot

import (
	"bytes"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
)

func FuzzArchive(f *testing.F) {
	var archive bytes.Buffer
	must.NoError(f, Write(&archive, state.New().Snapshot(), Meta{Term: 7}, f.TempDir()))
	want, err := Verify(bytes.NewReader(archive.Bytes()))
	must.NoError(f, err)
	f.Add(archive.Bytes())
	f.Fuzz(func(t *testing.T, changed []byte) {
		if meta, err := Verify(bytes.NewReader(changed)); err == nil {
			must.Eq(t, want, meta) // damage that passes the checksums has changed nothing
		}
	})
}
