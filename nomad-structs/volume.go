package structs

import (
	"cmp"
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
