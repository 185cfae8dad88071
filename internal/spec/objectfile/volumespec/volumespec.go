// Package volumespec reads the files of `volume register` and `volume create`.
package volumespec

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/suggest"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/spec/document"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const maxMistakes = 20

// Parse reads and checks the volume in text, which is HCL or JSON as textfile
// returns it. The error has a line for each mistake.
func Parse(filename string, text []byte) (*api.VolumeSpec, error) {
	r := &reader{filename: filename}
	check, read := document.CheckHCL1, r.readHCL
	if document.StartsLikeJSON(text) {
		check = document.CheckJSON
		read = r.readJSON
	}
	if fault := check(text); fault != nil {
		return nil, fmt.Errorf("%s:%d: %s", filename, fault.Line, fault.Cause)
	}
	entries := read(text)
	if len(r.mistakes) > 0 {
		return nil, r.err()
	}
	if slices.ContainsFunc(entries, func(e entry) bool { return e.key == "type" && e.text == "host" }) {
		return nil, fmt.Errorf("%s: Berth has no dynamic host volumes: declare a host_volume in the client's configuration", filename)
	}
	spec := new(api.VolumeSpec)
	r.block(r.volumeKeys(spec))(entry{isBlock: true, members: entries})
	if len(r.mistakes) > 0 {
		return nil, r.err() // a check would only repeat them
	}
	if err := csi.CheckVolume(spec.Volume()); err != nil {
		for mistake := range strings.SplitSeq(err.Error(), "\n") {
			r.refuse(0, "%s", mistake)
		}
		return nil, r.err()
	}
	return spec, nil
}

type reader struct {
	filename string
	mistakes []error
}

// refuse takes line 0 for the file as a whole.
func (r *reader) refuse(line int, format string, args ...any) {
	place := r.filename
	if line > 0 {
		place += ":" + strconv.Itoa(line)
	}
	r.mistakes = append(r.mistakes, fmt.Errorf("%s: %s", place, fmt.Sprintf(format, args...)))
}

func (r *reader) err() error { return errors.Join(r.mistakes[:min(len(r.mistakes), maxMistakes)]...) }

// A rule stores an entry's value.
type rule func(entry)

type keys map[string]rule

func (r *reader) volumeKeys(spec *api.VolumeSpec) keys {
	inCapability := func(e entry) { r.refuse(e.line, "%s belongs in a block: write capability { ... }", e.key) }
	return keys{
		"id": r.text(&spec.ID), "namespace": r.text(&spec.Namespace), "name": r.text(&spec.Name),
		"plugin_id": r.text(&spec.PluginID), "external_id": r.text(&spec.ExternalID),
		"snapshot_id": r.text(&spec.SnapshotID), "clone_id": r.text(&spec.CloneID),
		"capacity_min": r.size(&spec.RequestedCapacityMin), "capacity_max": r.size(&spec.RequestedCapacityMax),
		"secrets": r.textMap(&spec.Secrets), "parameters": r.textMap(&spec.Parameters), "context": r.textMap(&spec.Context),
		"zones": r.list(&spec.Zones), "access_mode": inCapability, "attachment_mode": inCapability,
		"type": r.single(func(e entry) {
			if e.text != "" && !strings.EqualFold(e.text, "csi") {
				r.refuse(e.line, `type is %q: use "csi"`, e.text)
			}
		}),
		"capability": func(e entry) {
			var c structs.CSIVolumeCapability
			r.block(keys{"access_mode": r.text(&c.AccessMode), "attachment_mode": r.text(&c.AttachmentMode)})(e)
			spec.RequestedCapabilities = append(spec.RequestedCapabilities, c)
		},
		"mount_options": r.once(func(e entry) {
			spec.MountOptions = new(structs.CSIMountOptions)
			r.block(keys{"fs_type": r.text(&spec.MountOptions.FSType), "mount_flags": r.list(&spec.MountOptions.MountFlags)})(e)
		}),
		"topology_request": r.once(func(e entry) {
			asked := new(api.TopologyRequest)
			r.block(keys{"required": r.topologies(&asked.Required), "preferred": r.topologies(&asked.Preferred)})(e)
			spec.RequestedTopologies = asked
		}),
	}
}

func (r *reader) topologies(target *[]api.Topology) rule {
	return r.block(keys{"topology": func(e entry) {
		var topology api.Topology
		before := len(r.mistakes)
		r.block(keys{"segments": r.textMap(&topology.Segments)})(e)
		if len(topology.Segments) == 0 && len(r.mistakes) == before {
			r.refuse(e.line, `a topology needs segments, such as segments { "topology.kubernetes.io/zone" = "us-east-1a" }`)
		}
		*target = append(*target, topology)
	}})
}

func (r *reader) members(e entry) []entry {
	if !e.isBlock {
		r.refuse(e.line, "%s is a block: write %[1]s { ... }", e.key)
	}
	return e.members
}

func (r *reader) block(known keys) rule {
	return func(e entry) {
		for _, member := range r.members(e) {
			if apply, ok := known[strings.ToLower(member.key)]; ok {
				apply(member)
				continue
			}
			names := slices.Sorted(maps.Keys(known))
			if meant := suggest.Closest(member.key, names); meant != "" {
				r.refuse(member.line, "unknown key %q: did you mean %q?", member.key, meant)
			} else {
				r.refuse(member.line, "unknown key %q: use one of %s", member.key, strings.Join(names, ", "))
			}
		}
	}
}

func (r *reader) once(apply rule) rule {
	first := 0
	return func(e entry) {
		if first != 0 {
			r.refuse(e.line, "%s is already set on line %d: a file describes one volume", e.key, first)
			return
		}
		first = e.line
		apply(e)
	}
}

func (r *reader) single(apply rule) rule {
	apply = r.once(apply)
	return func(e entry) {
		if e.isBlock || e.listed {
			r.refuse(e.line, "%s takes a single value, not a list or a block", e.key)
			return
		}
		apply(e)
	}
}

func (r *reader) text(target *string) rule { return r.single(func(e entry) { *target = e.text }) }

// list takes a single value as a list of one.
func (r *reader) list(target *[]string) rule {
	return func(e entry) {
		if e.isBlock {
			r.refuse(e.line, `%s is a list of text, such as ["a", "b"]`, e.key)
		}
		*target = append(*target, e.text)
	}
}

func (r *reader) textMap(target *map[string]string) rule {
	rules := keys{}
	return func(e entry) {
		if *target == nil {
			*target = map[string]string{}
		}
		for _, member := range r.members(e) {
			if rules[member.key] == nil {
				rules[member.key] = r.single(func(e entry) { (*target)[e.key] = e.text })
			}
			rules[member.key](member)
		}
	}
}

var sizeForm = regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:([kmgtpe])(i?))?b?$`)

// size reads bytes, with a decimal or binary unit as Nomad does: 1G and 1GB are 10^9, 1Gi and 1GiB are 2^30.
func (r *reader) size(target *int64) rule {
	return r.single(func(e entry) {
		text := strings.ToLower(strings.TrimSpace(e.text))
		parts := sizeForm.FindStringSubmatch(text)
		if parts == nil {
			if text != "" {
				r.refuse(e.line, `%s is %q: write a size such as "10GiB"`, e.key, e.text)
			}
			return
		}
		bytes, _ := strconv.ParseFloat(parts[1], 64) // the form has checked it
		if base := map[string]float64{"": 1000, "i": 1024}[parts[3]]; parts[2] != "" {
			bytes *= math.Pow(base, float64(1+strings.Index("kmgtpe", parts[2])))
		}
		if bytes >= math.MaxInt64 {
			r.refuse(e.line, "%s is too large: the limit is below 8EiB", e.key)
			return
		}
		*target = int64(math.Round(bytes))
	})
}
