package httpapi

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/auth/acl"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	volumeList  = inNamespace(acl.CSIListVolume, acl.CSIReadVolume, acl.CSIMountVolume, acl.CSIWriteVolume, acl.ListJobs)
	volumeRead  = inNamespace(acl.CSIReadVolume, acl.CSIMountVolume, acl.CSIWriteVolume, acl.ReadJob)
	volumeWrite = inNamespaceOf("volume", acl.CSIWriteVolume)
	pluginList  = inArea(acl.Plugin, acl.ListPlugins)
	pluginRead  = inArea(acl.Plugin, acl.Read)
)

// mayUseStorage refuses a job whose volumes or plugins its submitter has no right to.
func (r *request) mayUseStorage(job *structs.Job) error {
	namespace := cmp.Or(job.Namespace, structs.DefaultNamespace)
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
				return denied("a csi_plugin block needs %s", capabilitiesIn(namespace, acl.CSIRegisterPlugin))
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
					return denied("a CSI volume needs %s, and %s", capabilitiesIn(namespace, acl.CSIMountVolume), pluginRead.needs(r))
				}
			case r.grants.OnHostVolume(volume.Source, acl.MountReadWrite):
			case !volume.ReadOnly || twoWay[name]:
				return denied("host volume %q needs the capability %s", volume.Source, acl.MountReadWrite)
			case !r.grants.OnHostVolume(volume.Source, acl.MountReadOnly):
				return denied("host volume %q needs the capability %s", volume.Source, acl.MountReadOnly)
			}
		}
	}
	return nil
}
