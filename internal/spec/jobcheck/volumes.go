package jobcheck

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (r *review) volumes(group *structs.TaskGroup) {
	named := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(group.Volumes)) {
		request := group.Volumes[name]
		r.volume(request)
		if source := fmt.Sprint(request.Source, request.PerAlloc); request.Type == "csi" {
			if other, repeated := named[source]; repeated {
				r.refuse(&request.Source, fmt.Sprintf("volume %q has this source too: declare it once, and mount it twice", other))
			}
			named[source] = name
		}
	}
	for _, task := range group.Tasks {
		for _, mount := range task.VolumeMounts {
			r.volumeMount(task, mount)
		}
		if task.CSIPluginConfig != nil {
			r.plugin(task, task.CSIPluginConfig)
		}
	}
}

func (r *review) volume(request *structs.VolumeRequest) {
	if request.Sticky {
		r.refuse(&request.Sticky, `the "sticky" setting`+notYet+": remove it; per_alloc gives each replica a volume of its own")
	}
	if strings.Contains(request.Source, "${") {
		r.refuse(&request.Source, "a volume's source is not interpolated: per_alloc = true adds the replica's index to it")
	}
	if options := request.MountOptions; options != nil && (options.FSType != "" || len(options.MountFlags) > 0) &&
		(request.Type != "csi" || request.AttachmentMode == csi.BlockDevice) {
		r.refuse(&request.MountOptions, `mount_options is for a CSI volume with attachment_mode = "file-system": remove it`)
	}
	if request.Type == "csi" {
		return
	}
	if request.AccessMode == "single-node-single-writer" || strings.HasPrefix(request.AccessMode, "multi-node") {
		r.refuse(&request.AccessMode, "a host volume is open to all allocations of its one node: remove access_mode, or use a CSI volume")
	}
}

func (r *review) volumeMount(task *structs.Task, mount *structs.VolumeMount) {
	if sharesHost(task) {
		r.refuse(mount, fmt.Sprintf(`a %s task has the node's own file system, so nothing can be mounted for it: `+
			`use the driver "exec" or "docker"`, task.Driver))
	}
	if mount.Destination == "" || path.Clean(mount.Destination) == "/" || slices.Contains(strings.Split(mount.Destination, "/"), "..") {
		r.refuse(&mount.Destination, `volume_mount needs a destination inside the task, such as "/data"`)
	}
	if mount.SELinuxLabel != "" {
		r.refuse(&mount.SELinuxLabel, `the "selinux_label" setting`+notYet+": remove it, and label the files on the node")
	}
}

func (r *review) plugin(task *structs.Task, block *structs.TaskCSIPluginConfig) {
	if !csi.ValidPluginID(block.ID) {
		r.refuse(&block.ID, fmt.Sprintf("%q cannot be a plugin's id: %s", block.ID, csi.PluginIDRule))
	}
	if !slices.Contains([]string{csi.TypeNode, csi.TypeController, csi.TypeMonolith}, block.Type) {
		r.refuse(&block.Type, fmt.Sprintf(`the plugin's type is %q: use "node", "controller" or "monolith"`, block.Type))
	} else if spec := drivers.Lookup(task.Driver); spec.Name != "" && !spec.MayMount && block.Type != csi.TypeController {
		r.refuse(&block.Type, fmt.Sprintf(`a task of the %s driver may not mount, which a node plugin must: `+
			`use the driver "docker" with privileged = true, or "raw_exec"`, task.Driver))
	}
	for _, dir := range []*string{&block.MountDir, &block.StagePublishBaseDir} {
		if !path.IsAbs(*dir) {
			r.refuse(dir, fmt.Sprintf("%q must be an absolute path inside the task", *dir))
		}
	}
	if strings.HasPrefix(path.Clean(block.StagePublishBaseDir)+"/", path.Clean(block.MountDir)+"/") {
		r.refuse(&block.StagePublishBaseDir, "stage_publish_base_dir must lie outside mount_dir")
	}
	if block.HealthTimeout < 0 {
		r.refuse(&block.HealthTimeout, "health_timeout must not be negative")
	}
}
