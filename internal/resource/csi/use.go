package csi

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/base/pattern"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The attachment modes.
const (
	FileSystem  = "file-system"
	BlockDevice = "block-device"
)

// Redacted stands in for secrets and mount flags.
const Redacted = "[REDACTED]"

// Use is what the specification calls a volume capability.
type Use struct {
	structs.CSIVolumeCapability
	structs.CSIMountOptions
}

// UseAs returns one of a volume's capabilities with its mount options.
func UseAs(volume *structs.CSIVolume, capability structs.CSIVolumeCapability) Use {
	use := Use{CSIVolumeCapability: capability}
	if volume.MountOptions != nil {
		use.CSIMountOptions = *volume.MountOptions
	}
	return use
}

// UseBy returns how a group uses a volume. Its mount options outrank the volume's.
func UseBy(volume *structs.CSIVolume, request *structs.VolumeRequest) Use {
	use := UseAs(volume, structs.CSIVolumeCapability{AccessMode: request.AccessMode, AttachmentMode: request.AttachmentMode})
	if own := request.MountOptions; own != nil {
		use.FSType = cmp.Or(own.FSType, use.FSType)
		if len(own.MountFlags) > 0 {
			use.MountFlags = own.MountFlags
		}
	}
	return use
}

var pluginID = pattern.NewLazy(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,127}$`)

// PluginIDRule says what ValidPluginID accepts.
const PluginIDRule = "use up to 128 letters, digits, dots, dashes and underscores, and start with a letter or digit"

// ValidPluginID reports whether id can name a plugin, and so a directory on a node.
func ValidPluginID(id string) bool { return pluginID.MatchString(id) }
