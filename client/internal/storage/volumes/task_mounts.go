package volumes

import (
	"fmt"
	"os"
	"strconv"

	"github.com/berth-scheduler/berth/client/internal/driver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// TaskMounts returns the mounts of a task's volume_mount and csi_plugin blocks, and the variables of the latter.
func (m *Manager) TaskMounts(alloc *structs.Allocation, task *structs.Task, interpolate func(string) string) (
	[]driver.Mount, map[string]string, error,
) {
	mounts, variables, err := m.pluginMounts(alloc, task)
	if err != nil {
		return nil, nil, err
	}
	for _, asked := range task.VolumeMounts {
		request := alloc.Group().Volumes[asked.Volume]
		mount := driver.Mount{
			Destination: interpolate(asked.Destination), Propagation: asked.PropagationMode,
			ReadOnly: asked.ReadOnly || request.ReadOnly || structs.ReaderOnly(request.AccessMode),
		}
		if request.Type == "host" {
			err = m.fromHost(&mount, request, alloc.Index)
		} else {
			mount.Source, err = m.published(alloc.ID, asked.Volume)
		}
		if err != nil {
			return nil, nil, err
		}
		mounts = append(mounts, mount)
	}
	return mounts, variables, nil
}

func (m *Manager) fromHost(mount *driver.Mount, request *structs.VolumeRequest, index int) error {
	name := request.Source
	if request.PerAlloc {
		name += "[" + strconv.Itoa(index) + "]"
	}
	volume, found := m.Node().HostVolumes[name]
	if !found {
		return driver.Permanent(fmt.Errorf("this node no longer has host volume %q", name))
	}
	if _, err := os.Stat(volume.Path); err != nil { // a driver might make an empty directory in its place
		return fmt.Errorf("host volume %q: %w", name, err)
	}
	mount.Source, mount.ReadOnly = volume.Path, mount.ReadOnly || volume.ReadOnly
	return nil
}
