package httpapi

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	volumeList  = inNamespace(acl.CSIListVolume, acl.CSIReadVolume, acl.CSIMountVolume, acl.CSIWriteVolume, acl.ListJobs)
	volumeRead  = inNamespace(acl.CSIReadVolume, acl.CSIMountVolume, acl.CSIWriteVolume, acl.ReadJob)
	volumeWrite = inOwnNamespace(acl.CSIWriteVolume)
	pluginList  = inArea(acl.Plugin, acl.ListPlugins)
	pluginRead  = inArea(acl.Plugin, acl.Read)
)

// mayUseStorage refuses a job whose volumes or plugins its submitter has no right to.
func (r *request) mayUseStorage(job *structs.Job) error {
	namespace := cmp.Or(job.Namespace, structs.DefaultNamespace)
	lacks := func(format string, args ...any) error {
		return errkind.New(errkind.Forbidden, "%w: "+format, append([]any{errDenied}, args...)...)
	}
	// The job has not been checked yet, so anything in it may be nil.
	for _, group := range job.TaskGroups {
		if group == nil {
			continue
		}
		twoWay := map[string]bool{}
		for _, task := range group.Tasks {
			if task == nil {
				continue
			}
			if task.CSIPluginConfig != nil && !r.grants.InNamespace(namespace, acl.CSIRegisterPlugin) {
				return lacks("a csi_plugin block needs the capability %s", acl.CSIRegisterPlugin)
			}
			for _, mount := range task.VolumeMounts {
				if mount != nil && mount.PropagationMode == "bidirectional" {
					twoWay[mount.Volume] = true
				}
			}
		}
		for name, volume := range group.Volumes {
			switch {
			case volume == nil:
			case volume.Type == "csi":
				if !r.grants.InNamespace(namespace, acl.CSIMountVolume) || !pluginRead.admits(r) {
					return lacks(`a CSI volume needs the capability %s, and plugin { policy = "read" }`, acl.CSIMountVolume)
				}
			case r.grants.OnHostVolume(volume.Source, acl.MountReadWrite):
			case !volume.ReadOnly || twoWay[name]:
				return lacks("host volume %q needs the capability %s", volume.Source, acl.MountReadWrite)
			case !r.grants.OnHostVolume(volume.Source, acl.MountReadOnly):
				return lacks("host volume %q needs the capability %s", volume.Source, acl.MountReadOnly)
			}
		}
	}
	return nil
}
