package consensus

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/uuid"
)

const (
	manifestName  = "server"
	logName       = "raft.db"
	dataDirFormat = 1
)

// manifest says whose a data directory is. Its format is that of the whole directory.
type manifest struct {
	ID string
	// ClusterID repeats the state's, which is not known until there is a leader.
	ClusterID string
}

// Dir is a server's directory.
type Dir struct {
	files    durable.Dir[manifest]
	manifest atomic.Pointer[manifest]
}

// OpenDir makes the directory if it is new. It writes nothing to one that it refuses.
func OpenDir(path string) (*Dir, error) {
	dir := &Dir{files: durable.Dir[manifest]{Path: path, Format: dataDirFormat}}
	found, err := dir.files.Load(manifestName)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return dir, dir.create()
	case err != nil:
		return nil, err
	case !uuid.Valid(found.ID):
		return nil, dir.files.Damaged(manifestName, errors.New("it has no server ID"))
	}
	// Under its old ID, a server without its log could vote twice in one term.
	if info, err := os.Stat(filepath.Join(path, logName)); found.ClusterID != "" && (err != nil || info.Size() == 0) {
		return nil, fmt.Errorf("%s is damaged: its %s is missing or empty; %s", path, logName, replaceRemedy)
	}
	dir.manifest.Store(found)
	return dir, nil
}

const replaceRemedy = "move the directory aside, then let the server join the others again or restore a snapshot"

func (d *Dir) create() error {
	for _, name := range []string{logName, "raft", snapshotsName} {
		if _, err := os.Stat(filepath.Join(d.files.Path, name)); err == nil {
			return fmt.Errorf("%s is missing beside Raft data, which is therefore damaged or not Berth's: give the server an empty directory",
				d.files.File(manifestName))
		}
	}
	if err := os.MkdirAll(d.files.Path, 0o700); err != nil {
		return err
	}
	return d.save(&manifest{ID: uuid.New()})
}

func (d *Dir) save(updated *manifest) error {
	if err := d.files.Save(manifestName, updated); err != nil {
		return err
	}
	d.manifest.Store(updated)
	return nil
}

// ServerID returns the ID that was made with the directory.
func (d *Dir) ServerID() string { return d.manifest.Load().ID }

// ClusterID returns what RecordCluster was given, or "".
func (d *Dir) ClusterID() string { return d.manifest.Load().ClusterID }

// RecordCluster notes which cluster the directory belongs to, once that is known.
func (d *Dir) RecordCluster(id string) error {
	if id == "" || id == d.ClusterID() {
		return nil
	}
	return d.save(&manifest{ID: d.ServerID(), ClusterID: id})
}
