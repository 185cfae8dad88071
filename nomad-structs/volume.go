package structs

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// VolumeRequest is a volume that a group needs.
type VolumeRequest struct {
	Name           string           `hcl:"name,label"`
	Type           string           `hcl:"type"`
	Source         string           `hcl:"source"`
	ReadOnly       bool             `hcl:"read_only"`
	Sticky         bool             `hcl:"sticky"`
	AccessMode     string           `hcl:"access_mode"`
	AttachmentMode string           `hcl:"attachment_mode"`
	MountOptions   *CSIMountOptions `hcl:"mount_options,block"`
	PerAlloc       bool             `hcl:"per_alloc"`
}

// CSIMountOptions says how a CSI volume is mounted.
type CSIMountOptions struct {
	FSType     string   `hcl:"fs_type"`
	MountFlags []string `hcl:"mount_flags"`
}

// VolumeMount puts one of the group's volumes into a task.
type VolumeMount struct {
	Volume          string `hcl:"volume"`
	Destination     string `hcl:"destination"`
	ReadOnly        bool   `hcl:"read_only"`
	PropagationMode string `hcl:"propagation_mode"`
	SELinuxLabel    string `hcl:"selinux_label"`
}

// TaskCSIPluginConfig marks a task as a CSI plugin.
type TaskCSIPluginConfig struct {
	ID                  string        `hcl:"id"`
	Type                string        `hcl:"type"`
	MountDir            string        `hcl:"mount_dir"`
	StagePublishBaseDir string        `hcl:"stage_publish_base_dir"`
	HealthTimeout       time.Duration `hcl:"health_timeout"`
}

func (m *VolumeMount) canonicalize() {
	m.PropagationMode = cmp.Or(m.PropagationMode, "private")
}

func (c *TaskCSIPluginConfig) canonicalize() {
	c.MountDir = cmp.Or(c.MountDir, "/csi")
	c.StagePublishBaseDir = cmp.Or(c.StagePublishBaseDir, "/local/csi")
	c.HealthTimeout = cmp.Or(c.HealthTimeout, 30*time.Second)
}

func (g *TaskGroup) validateVolumes(v *validator) {
	if len(g.Volumes) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(g.Volumes)) {
		g.Volumes[name].validate(v)
	}
}

func (r *VolumeRequest) validate(v *validator) {
	v.oneOf(&r.Type, "the volume type", "host", "csi")
	v.require(&r.Source, "volume", "source")
	if r.Type == "csi" && (r.AccessMode == "" || r.AttachmentMode == "") {
		v.reportf(r, `a CSI volume needs both access_mode (such as "single-node-writer") `+
			`and attachment_mode ("file-system" or "block-device")`)
	}
	v.oneOf(&r.AttachmentMode, "attachment_mode", "", "file-system", "block-device")
	v.oneOf(&r.AccessMode, "access_mode", append([]string{""}, CSIAccessModes...)...)
	if r.PerAlloc && v.job.isSystem() {
		v.reportf(&r.PerAlloc, "the allocations of a %s job have no index, so per_alloc cannot tell them apart", v.job.Type)
	}
}

func (m *VolumeMount) validate(v *validator, group *TaskGroup) {
	v.require(&m.Volume, "volume_mount", "volume")
	if m.Volume != "" && group.Volumes[m.Volume] == nil {
		v.reportf(&m.Volume, "the task mounts volume %[1]q, which group %[2]q does not declare: add a block volume %[1]q to the group",
			m.Volume, group.Name)
	}
	v.oneOf(&m.PropagationMode, "propagation_mode", "private", "host-to-task", "bidirectional")
}
