package csi

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const maxVolumeSize = 256 << 10

// CheckVolume reports the mistakes in a volume as its author wrote it, by the keys of a volume file.
func CheckVolume(v *structs.CSIVolume) error {
	var mistakes []error
	refuseIf := func(wrong bool, format string, args ...any) {
		if wrong {
			mistakes = append(mistakes, fmt.Errorf(format, args...))
		}
	}
	unfit := func(r rune) bool { return r == '/' || unicode.IsSpace(r) || unicode.IsControl(r) }
	refuseIf(v.ID == "", `the volume needs an id, such as id = "database"`)
	refuseIf(len(v.ID) > 128 || strings.ContainsFunc(v.ID, unfit),
		"%q cannot be a volume's id: use up to 128 characters, without spaces or slashes", v.ID)
	refuseIf(strings.ContainsFunc(v.Name+v.ExternalID, unicode.IsControl), "name or external_id has a control character: remove it")
	refuseIf(v.PluginID == "", "the volume needs a plugin_id: see `berth plugin status`")
	refuseIf(len(v.Capabilities) == 0, "the volume needs a capability block, with access_mode and attachment_mode")
	mounted := false
	for _, c := range v.Capabilities {
		refuseIf(!slices.Contains(structs.CSIAccessModes, c.AccessMode),
			"access_mode is %q: use one of %s", c.AccessMode, strings.Join(structs.CSIAccessModes, ", "))
		refuseIf(c.AttachmentMode != FileSystem && c.AttachmentMode != BlockDevice,
			"attachment_mode is %q: use %s or %s", c.AttachmentMode, FileSystem, BlockDevice)
		mounted = mounted || c.AttachmentMode != BlockDevice
	}
	if options := v.MountOptions; options != nil && len(v.Capabilities) > 0 {
		refuseIf(!mounted && (options.FSType != "" || len(options.MountFlags) > 0), "a block device is not mounted: remove mount_options")
	}
	refuseIf(v.CapacityMin < 0 || v.CapacityMax < 0, "a capacity must not be negative")
	refuseIf(v.CapacityMax > 0 && v.CapacityMin > v.CapacityMax, "capacity_min is above capacity_max")
	refuseIf(v.SnapshotID != "" && v.CloneID != "", "a volume has one source: remove snapshot_id or clone_id")
	for _, zone := range v.Zones {
		refuseIf(zone == "" || strings.Contains(zone, ",") || strings.ContainsFunc(zone, unicode.IsSpace),
			`%q is not a zone: write a list such as zones = ["us-east-1a", "us-east-1b"]`, zone)
	}
	refuseIf(v.Msgsize() > maxVolumeSize, "the volume's description takes more than %d KiB: shorten it", maxVolumeSize>>10)
	return errors.Join(mistakes...)
}
