package jobcheck

import (
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestVolumesThatCannotWorkAreRefused(t *testing.T) {
	type group = structs.TaskGroup
	examine := func(change func(*group)) []error {
		g := &group{
			Name: "g",
			Volumes: map[string]*structs.VolumeRequest{
				"csi":  {Type: "csi", Source: "db", AccessMode: "single-node-writer", AttachmentMode: "file-system", PerAlloc: true},
				"host": {Type: "host", Source: "db"},
			},
			Tasks: []*structs.Task{{
				Name: "t", Driver: "docker", VolumeMounts: []*structs.VolumeMount{{Volume: "csi", Destination: "/data"}},
				CSIPluginConfig: &structs.TaskCSIPluginConfig{ID: "ebs.csi-0", Type: "monolith"},
			}},
		}
		change(g)
		r := &review{job: &structs.Job{ID: "j", TaskGroups: []*group{g}}}
		r.job.Canonicalize()
		r.volumes(g)
		return r.refusals
	}
	must.SliceEmpty(t, examine(func(*group) {}))
	for want, change := range map[string]func(*group){
		`"sticky"`:                func(g *group) { g.Volumes["host"].Sticky = true },
		"not interpolated":        func(g *group) { g.Volumes["csi"].Source = "db-${NOMAD_ALLOC_INDEX}" },
		"has this source too":     func(g *group) { g.Volumes["again"] = new(*g.Volumes["csi"]) },
		"mount_options is for":    func(g *group) { g.Volumes["host"].MountOptions = &structs.CSIMountOptions{FSType: "xfs"} },
		"open to all allocations": func(g *group) { g.Volumes["host"].AccessMode = "single-node-single-writer" },
		"nothing can be mounted":  func(g *group) { g.Tasks[0].Driver = "raw_exec" },
		"needs a destination":     func(g *group) { g.Tasks[0].VolumeMounts[0].Destination = "../other" },
		`"selinux_label"`:         func(g *group) { g.Tasks[0].VolumeMounts[0].SELinuxLabel = "Z" },
		"cannot be a plugin's id": func(g *group) { g.Tasks[0].CSIPluginConfig.ID = "../ebs" },
		"the plugin's type":       func(g *group) { g.Tasks[0].CSIPluginConfig.Type = "both" },
		"may not mount":           func(g *group) { g.Tasks[0].Driver = "exec" },
		"absolute path":           func(g *group) { g.Tasks[0].CSIPluginConfig.MountDir = "csi" },
		"outside mount_dir":       func(g *group) { g.Tasks[0].CSIPluginConfig.StagePublishBaseDir = "/csi/mounts" },
	} {
		refusals := examine(change)
		must.Len(t, 1, refusals, must.Sprint(want))
		test.ErrorContains(t, refusals[0], want)
	}
}
