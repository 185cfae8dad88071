package network

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/uuid"
)

// spareName is that of an Attachment's copy in its own directory, which is
// enough to tear it down if the allocation's record is lost.
const spareName = "attachment"

func spares(dir string) durable.Dir[Attachment] {
	return durable.Dir[Attachment]{Path: dir, Format: format}
}

func (a *Attachment) saveSpare() error { return spares(a.dir()).Save(spareName, a) }

func (m *Manager) allocsDir() string { return filepath.Join(m.config.StateDir, "network", "allocs") }

// Attached returns the allocations of which something may exist.
func (m *Manager) Attached() (allocIDs []string, err error) {
	entries, err := os.ReadDir(m.allocsDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if entry.IsDir() && uuid.Valid(entry.Name()) {
			allocIDs = append(allocIDs, entry.Name())
		}
	}
	return allocIDs, nil
}

// Reclaim is Down for an allocation whose Attachment the caller does not have.
func (m *Manager) Reclaim(ctx context.Context, allocID string) error {
	dir := filepath.Join(m.allocsDir(), allocID)
	a, err := spares(dir).Load(spareName)
	if errors.Is(err, fs.ErrNotExist) {
		// No plugin runs before the copy is saved.
		a = &Attachment{Format: format}
	} else if err != nil {
		return err
	}
	a.ContainerID, a.NamespacePath = allocID, filepath.Join(dir, "netns")
	return m.Down(ctx, a)
}
