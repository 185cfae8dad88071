package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/storage/csiplugin"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// forPlugin is onHost as the plugin sees it.
func (m *Manager) forPlugin(service *csiplugin.NodeService, r record, path string) string {
	return filepath.Join(cmp.Or(service.BaseDir(), m.pluginDir(r.Plugin)), path)
}

// mount tries once. It stages even what another allocation has staged: the call
// is idempotent, and only the plugin knows what a reboot has left.
func (m *Manager) mount(ctx context.Context, alloc *structs.Allocation, claim structs.AllocatedVolume) error {
	service, err := m.Plugins.NodeService(claim.Plugin)
	if err != nil {
		return err
	}
	volume, err := m.ReadVolume(ctx, alloc.ID, claim.Name)
	if err != nil {
		return fmt.Errorf("ask the servers for it: %w", err)
	}
	r := record{AllocID: alloc.ID, Name: claim.Name, storedVolume: storedVolume{claim.Plugin, volume.ExternalID}}
	unlock, err := m.locks.Lock(ctx, r.storedVolume)
	if err != nil {
		return err
	}
	defer unlock()

	publication := csiplugin.Publication{
		Volume: volume, Use: csi.UseBy(volume, alloc.Group().Volumes[claim.Name]), ReadOnly: claim.ReadOnly,
		PublishContext: claim.PublishContext, Target: m.forPlugin(service, r, r.target()),
	}
	if service.Stages() {
		r.Staging = filepath.Join("staging", digest(volume.Namespace, volume.ID, volume.ExternalID))
		publication.Staging = m.forPlugin(service, r, r.Staging)
	}
	if err := m.prepare(r); err != nil {
		return csi.Errorf(csi.Internal, "%v", err)
	}
	if r.Staging != "" {
		if err := service.Stage(publication); err != nil {
			return fmt.Errorf("stage it: %w", err)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := service.Publish(publication); err != nil {
		return fmt.Errorf("publish it: %w", err)
	}
	if err := m.confirm(r, service.BaseDir() != ""); err != nil {
		return csi.Errorf(csi.Internal, "%v", err)
	}
	return nil
}

// prepare makes the staging directory and the target's parent. The plugin makes the target.
func (m *Manager) prepare(r record) error {
	if err := m.save(r); err != nil {
		return err
	}
	// Mkdir does not look into a directory that exists, where a dead mount would hang or fail it.
	for _, dir := range []string{"..", ".", "per-alloc", "staging", r.Staging} {
		if err := os.Mkdir(m.onHost(r, dir), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// confirm checks that the plugin's work shows on the host.
func (m *Manager) confirm(r record, contained bool) (err error) {
	target := m.onHost(r, r.target())
	r.Mounted, err = isMountPoint(target)
	if err != nil {
		return err
	}
	if !r.Mounted {
		info, err := os.Lstat(target)
		if err != nil {
			return fmt.Errorf("the plugin published nothing at %s: it must see that directory, and share its mounts there with the host",
				target)
		}
		if contained && info.IsDir() {
			return fmt.Errorf("the plugin's mount at %s does not reach the host: "+
				"its task must be privileged, and the directory on a shared mount", target)
		}
	}
	r.Published = true
	return m.save(r)
}

// unmount tries once, if it is still wanted once it has the lock.
func (m *Manager) unmount(ctx context.Context, r record, wanted func() bool) error {
	unlock, err := m.locks.Lock(ctx, r.storedVolume)
	if err != nil {
		return err
	}
	defer unlock()
	if !wanted() {
		return nil
	}
	err = m.undo(r, r.target(), (*csiplugin.NodeService).Unpublish)
	if err != nil {
		return fmt.Errorf("unpublish it: %w", err)
	}
	sharers := m.matching(func(other record) bool {
		return other.Plugin == r.Plugin && other.Staging == r.Staging && other.id() != r.id()
	})
	if r.Staging != "" && len(sharers) == 0 {
		if err := m.undo(r, r.Staging, (*csiplugin.NodeService).Unstage); err != nil {
			return fmt.Errorf("unstage it: %w", err)
		}
	}
	return m.forget(r)
}

// undo has the plugin give up a path, and believes it once nothing is mounted there.
func (m *Manager) undo(r record, path string, call func(s *csiplugin.NodeService, externalID, path string) error) error {
	onHost := m.onHost(r, path)
	service, err := m.Plugins.NodeService(r.Plugin)
	if err == nil {
		err = call(service, r.ExternalID, m.forPlugin(service, r, path))
	}
	switch code := csi.CodeOf(err); {
	case code == csi.OK || code == csi.NotFound || code.Final(): // asking again would not help
	case (code == csi.Unavailable || code == csi.Canceled) && m.Exiting():
		err = unix.Unmount(onHost, 0)
	default:
		return err
	}
	if mounted, unknown := isMountPoint(onHost); mounted || unknown != nil {
		return cmp.Or(err, unknown, fmt.Errorf("the plugin left %s mounted", onHost))
	}
	if err := os.Remove(onHost); err != nil && !errors.Is(err, fs.ErrNotExist) {
		m.Log.Warn("leaving what a plugin put in a volume's place", "path", onHost, "error", err)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// isMountPoint asks the kernel's list, since a dead network mount would hang a look at the path.
func isMountPoint(path string) (bool, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	return len(mounts) > 0, err
}
