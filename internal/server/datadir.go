package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth-scheduler/berth/internal/durable"
	"github.com/berth-scheduler/berth/internal/uuid"
)

const (
	manifestName  = "server"
	dataDirFormat = 1
)

// manifest says whose a data directory is. Its format is that of the whole directory.
type manifest struct{ ID string }

// openDataDir returns the server's Raft ID, making the directory if it is new.
// It writes nothing to one that it refuses.
func openDataDir(path string) (string, error) {
	dir := durable.Dir[manifest]{Path: path, Format: dataDirFormat}
	found, err := dir.Load(manifestName)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return createDataDir(dir)
	case err != nil:
		return "", err
	case !uuid.Valid(found.ID):
		return "", fmt.Errorf("%s is damaged: restore the directory from a backup, or give the server an empty one", dir.File(manifestName))
	}
	return found.ID, nil
}

func createDataDir(dir durable.Dir[manifest]) (string, error) {
	for _, name := range []string{"raft.db", "raft", "snapshots"} {
		if _, err := os.Stat(filepath.Join(dir.Path, name)); err == nil {
			return "", fmt.Errorf("%s is missing beside Raft data, which is therefore damaged or not Berth's: give the server an empty directory", dir.File(manifestName))
		}
	}
	if err := os.MkdirAll(dir.Path, 0o700); err != nil {
		return "", err
	}
	created := &manifest{ID: uuid.New()}
	return created.ID, dir.Save(manifestName, created)
}
