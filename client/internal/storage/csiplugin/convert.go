package csiplugin

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/status"

	"github.com/berth-scheduler/berth/internal/resource/csi"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// maxMessage bounds what a plugin can put into the cluster's state.
	maxMessage = 1024
	// shortWord is the length up to which hidden text, such as "ro", is likely to be part of other words.
	shortWord = 5
)

// failure returns a call's error as a *csi.Error. Plugins tend to quote their
// mount command, so the hidden texts are taken out.
func failure(err error, hidden ...string) error {
	if err == nil {
		return nil
	}
	answer := status.Convert(err)
	message := answer.Message()
	slices.SortFunc(hidden, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, text := range hidden {
		if len(text) > shortWord {
			message = strings.ReplaceAll(message, text, csi.Redacted)
		} else if word, err := regexp.Compile(`(^|\W)` + regexp.QuoteMeta(text) + `($|\W)`); text != "" && err == nil {
			message = word.ReplaceAllString(message, "${1}"+csi.Redacted+"${2}")
		}
	}
	return &csi.Error{Code: csi.Code(answer.Code()), Message: strings.ToValidUTF8(message[:min(len(message), maxMessage)], "")}
}

// hiddenIn returns what must not be repeated of a request about a volume.
func hiddenIn(volume *structs.CSIVolume, use csi.Use) []string {
	hidden := slices.Collect(maps.Values(volume.Secrets))
	for _, flags := range slices.Concat(use.MountFlags, csi.UseAs(volume, use.CSIVolumeCapability).MountFlags) {
		for flag := range strings.SplitSeq(flags, ",") {
			if _, value, _ := strings.Cut(flag, "="); len(value) > shortWord {
				hidden = append(hidden, value)
			}
			hidden = append(hidden, flag)
		}
	}
	return hidden
}

func (o *offer) capability(use csi.Use) *spec.VolumeCapability {
	mode := spec.VolumeCapability_AccessMode_Mode(
		spec.VolumeCapability_AccessMode_Mode_value[strings.ToUpper(strings.ReplaceAll(use.AccessMode, "-", "_"))])
	counted := mode == spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER ||
		mode == spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	if counted && !o.can(csi.CanCountWriters) { // the scheduler counts them
		mode = spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	}
	capability := &spec.VolumeCapability{AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode}}
	if use.AttachmentMode == csi.BlockDevice {
		capability.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
	} else {
		mount := &spec.VolumeCapability_MountVolume{FsType: use.FSType, MountFlags: use.MountFlags}
		capability.AccessType = &spec.VolumeCapability_Mount{Mount: mount}
	}
	return capability
}

func (o *offer) capabilitiesOf(volume *structs.CSIVolume) (all []*spec.VolumeCapability) {
	for _, capability := range volume.Capabilities {
		all = append(all, o.capability(csi.UseAs(volume, capability)))
	}
	return all
}

func topologies(all []map[string]string) (converted []*spec.Topology) {
	for _, segments := range all {
		converted = append(converted, &spec.Topology{Segments: segments})
	}
	return converted
}
