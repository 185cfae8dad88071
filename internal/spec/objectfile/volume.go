package objectfile

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Volume is the file of `volume register` and `volume create`.
var Volume = Kind[api.VolumeSpec]{Syntax: document.HCL1, Keys: volumeKeys, Check: checkVolume}

func volumeKeys(spec *api.VolumeSpec) rule.Keys {
	inCapability := func(d *rule.Decoder, key string, v document.Value) {
		d.Failf(v.At, "%s belongs in a block: write capability { ... }", key)
	}
	return rule.Keys{
		"id": rule.Text(&spec.ID), "namespace": rule.Text(&spec.Namespace), "name": rule.Text(&spec.Name),
		"plugin_id": rule.Text(&spec.PluginID), "external_id": rule.Text(&spec.ExternalID),
		"snapshot_id": rule.Text(&spec.SnapshotID), "clone_id": rule.Text(&spec.CloneID),
		"capacity_min": rule.Set(&spec.RequestedCapacityMin, parseSize),
		"capacity_max": rule.Set(&spec.RequestedCapacityMax, parseSize),
		"secrets":      rule.TextMap(&spec.Secrets), "parameters": rule.TextMap(&spec.Parameters), "context": rule.TextMap(&spec.Context),
		"zones": rule.TextList(&spec.Zones), "type": rule.Set(new(string), parseVolumeType),
		"capability": rule.Repeated(&spec.RequestedCapabilities, func(c *structs.CSIVolumeCapability) rule.Keys {
			return rule.Keys{"access_mode": rule.Text(&c.AccessMode), "attachment_mode": rule.Text(&c.AttachmentMode)}
		}),
		"mount_options": rule.Optional(&spec.MountOptions, func(o *structs.CSIMountOptions) rule.Keys {
			return rule.Keys{"fs_type": rule.Text(&o.FSType), "mount_flags": rule.TextList(&o.MountFlags)}
		}),
		"topology_request": rule.Optional(&spec.RequestedTopologies, func(r *api.TopologyRequest) rule.Keys {
			return rule.Keys{"required": topologies(&r.Required), "preferred": topologies(&r.Preferred)}
		}),
	}.With(inCapability, "access_mode attachment_mode")
}

func topologies(target *[]api.Topology) rule.Rule {
	add := rule.Repeated(target, func(t *api.Topology) rule.Keys { return rule.Keys{"segments": rule.TextMap(&t.Segments)} })
	return rule.Block(rule.Keys{"topology": rule.Each(func(d *rule.Decoder, key string, v document.Value) {
		before := len(*target)
		add(d, key, v)
		if added := (*target)[before:]; len(added) > 0 && len(added[0].Segments) == 0 {
			d.Failf(v.At, `a topology needs segments, such as segments { "topology.kubernetes.io/zone" = "us-east-1a" }`)
		}
	})})
}

func checkVolume(d *rule.Decoder, spec *api.VolumeSpec, written document.Value) {
	if err := csi.CheckVolume(spec.Volume()); err != nil {
		for mistake := range strings.SplitSeq(err.Error(), "\n") {
			d.Failf(document.Position{Source: written.At.Source}, "%s", mistake)
		}
	}
}

func parseVolumeType(name string) (string, error) {
	switch strings.ToLower(name) {
	case "csi":
		return name, nil
	case "host":
		return "", errors.New("there are no dynamic host volumes in Berth: declare a host_volume in the client's configuration")
	}
	return "", fmt.Errorf(`%q is not a type of volume: use "csi"`, name)
}

var sizeForm = regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:([kmgtpe])(i?))?b?$`)

// parseSize reads bytes, with a decimal or binary unit as Nomad does: 1G and 1GB are 10^9, 1Gi and 1GiB are 2^30.
func parseSize(text string) (int64, error) {
	parts := sizeForm.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return 0, fmt.Errorf(`%q is not a size such as "10GiB"`, text)
	}
	bytes, _ := strconv.ParseFloat(parts[1], 64) // the form has checked it
	if base := map[string]float64{"": 1000, "i": 1024}[parts[3]]; parts[2] != "" {
		bytes *= math.Pow(base, float64(1+strings.Index("kmgtpe", parts[2])))
	}
	if bytes >= math.MaxInt64 {
		return 0, errors.New("the size is too large: the limit is below 8EiB")
	}
	return int64(math.Round(bytes)), nil
}
