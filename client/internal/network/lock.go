package network

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/base/retry"
)

// lock makes the attachment's directory and locks it. Plugins inherit the lock,
// so a restarted agent waits for one that its predecessor left running: CNI
// forbids two operations on a container at once.
func (m *Manager) lock(ctx context.Context, a *Attachment) (*os.File, error) {
	if err := os.MkdirAll(a.dir(), 0o700); err != nil {
		return nil, err
	}
	return m.lockExisting(ctx, a)
}

func (m *Manager) lockExisting(ctx context.Context, a *Attachment) (*os.File, error) {
	dir, err := os.Open(a.dir())
	if err != nil {
		return nil, err
	}
	for giveUp := time.Now().Add(pluginLimit); ; {
		if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return dir, nil // Locked, or on a file system without locks.
		}
		if time.Now().After(giveUp) {
			m.log.Warn("a CNI plugin that an earlier agent started has not ended; going on", "alloc_id", a.ContainerID)
			return dir, nil
		}
		if !retry.Sleep(ctx, 20*time.Millisecond) {
			dir.Close()
			return nil, ctx.Err()
		}
	}
}

// unlock releases the lock even if a plugin passed it on to a daemon.
func unlock(dir *os.File) {
	_ = unix.Flock(int(dir.Fd()), unix.LOCK_UN) // Closing is the fallback.
	dir.Close()
}
