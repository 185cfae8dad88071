package allocdir

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/uuid"
)

// ownerFile names the state directory of the agent that made d. Another agent,
// or Nomad, may keep directories of the same shape under the same parent.
func (d Dir) ownerFile() string { return filepath.Join(string(d), ".owner") }

// MarkOwner records that d belongs to the agent with the given state directory.
func (d Dir) MarkOwner(stateDir string) error {
	return os.WriteFile(d.ownerFile(), []byte(stateDir), 0o600)
}

// OwnedBy reports whether MarkOwner was called with stateDir.
func (d Dir) OwnedBy(stateDir string) bool {
	owner, err := os.ReadFile(d.ownerFile())
	return err == nil && string(owner) == stateDir
}

// Owned returns the IDs of the allocations under parent that are OwnedBy stateDir.
func Owned(parent, stateDir string) (ids []string, err error) {
	entries, err := os.ReadDir(parent)
	for _, entry := range entries {
		if id := entry.Name(); entry.IsDir() && uuid.Valid(id) && Dir(filepath.Join(parent, id)).OwnedBy(stateDir) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// Tasks names the tasks that have a directory in d, for one whose job is not known.
func (d Dir) Tasks() (names []string) {
	entries, _ := os.ReadDir(string(d)) // One that is gone has none.
	for _, entry := range entries {
		if name := entry.Name(); entry.IsDir() && name != shared && !strings.HasPrefix(name, ".") {
			names = append(names, name)
		}
	}
	return names
}
