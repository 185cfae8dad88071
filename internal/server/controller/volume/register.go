package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func invalid(format string, args ...any) error { return errkind.New(errkind.Invalid, format, args...) }

// Register stores a volume that exists, or changes a stored one. It fills volume in.
func (m *Manager) Register(ctx context.Context, volume *structs.CSIVolume) error {
	return m.put(ctx, volume, false)
}

// Create has the plugin make a volume, and stores it. It can be repeated after
// any failure, since a plugin makes only one volume for a name.
func (m *Manager) Create(ctx context.Context, volume *structs.CSIVolume) error {
	return m.put(ctx, volume, true)
}

func (m *Manager) put(ctx context.Context, volume *structs.CSIVolume, create bool) error {
	if err := csi.CheckVolume(volume); err != nil {
		return invalid("%w", err)
	}
	unlock, err := m.locks.Lock(ctx, keyOf(volume))
	if err != nil {
		return err
	}
	defer unlock()
	snapshot := m.snapshot()
	if snapshot.Namespace(volume.Namespace) == nil {
		return state.NoVolumeNamespace(volume)
	}
	old := snapshot.Volume(volume.Namespace, volume.ID)
	if old != nil {
		if err := m.inherit(volume, old); err != nil {
			return err
		}
	}
	volume.Name, volume.Zones = cmp.Or(volume.Name, volume.ID), csi.Zones(volume.Zones...)
	plugin, err := m.usablePlugin(volume.PluginID)
	if err != nil {
		return err
	}
	volume.ControllerRequired = csi.AnyCan(plugin.Controllers, csi.CanPublish)
	if create && old == nil {
		err = m.create(ctx, volume, plugin)
	} else {
		err = m.adopt(ctx, volume, plugin)
	}
	if err != nil {
		return err
	}
	if err := m.locate(ctx, volume, old); err != nil {
		return err
	}
	// Two IDs for one attachment would let one detach it under the other's task.
	return m.store(ctx, volume, create || volume.ControllerRequired)
}

func (m *Manager) store(ctx context.Context, volume *structs.CSIVolume, sole bool) error {
	for {
		sealed, err := m.config.Seal(ctx, volume)
		if err != nil {
			return err
		}
		_, err = m.write(ctx, &state.PutVolume{Time: m.config.Stamp().Time, Volume: sealed, Sole: sole})
		if !errors.Is(err, state.ErrKeyRotated) {
			return err
		}
	}
}

// inherit keeps what the plugin said of a volume, and the secrets, which no caller can read back.
func (m *Manager) inherit(volume, old *structs.CSIVolume) (err error) {
	volume.Name, volume.ExternalID = cmp.Or(volume.Name, old.Name), cmp.Or(volume.ExternalID, old.ExternalID)
	volume.Capacity, volume.AccessibleTopologies = old.Capacity, old.AccessibleTopologies
	if len(volume.Context) == 0 {
		volume.Context = old.Context
	}
	keepsFlags := volume.MountOptions != nil && slices.Equal(volume.MountOptions.MountFlags, []string{csi.Redacted})
	if volume.Secrets == nil || keepsFlags { // otherwise it replaces even those whose key is lost
		old, err = m.config.Open(old)
		if err != nil {
			return err
		}
	}
	if volume.Secrets == nil {
		volume.Secrets = old.Secrets
	}
	if keepsFlags {
		volume.MountOptions.MountFlags = csi.UseAs(old, structs.CSIVolumeCapability{}).MountFlags
	}
	if old.Capacity > 0 && volume.CapacityMin > old.Capacity {
		return invalid("volume %q has %d bytes, and Berth does not expand volumes: lower capacity_min", old.ID, old.Capacity)
	}
	return nil
}

// usablePlugin returns a plugin that has said whether it attaches volumes.
func (m *Manager) usablePlugin(id string) (*csi.Plugin, error) {
	plugin, service := m.plugin(id), "node service"
	instances := plugin.Nodes
	if plugin.HasController() {
		instances = plugin.Controllers
		service = "controller"
	}
	switch {
	case len(plugin.Controllers)+len(plugin.Nodes) == 0:
		return nil, invalid("no node runs a CSI plugin %q: start it first, and see `berth plugin status`", id)
	case len(csi.Healthy(instances)) == 0:
		return nil, errkind.New(errkind.Unavailable, "plugin %q has no healthy %s: start one, and see `berth plugin status %[1]s`",
			id, service)
	}
	return plugin, nil
}

// adopt checks a volume that exists.
func (m *Manager) adopt(ctx context.Context, volume *structs.CSIVolume, plugin *csi.Plugin) error {
	if volume.ExternalID == "" {
		return invalid("volume %q needs an external_id, which is what the plugin calls it; `berth volume create` makes a new volume",
			volume.ID)
	}
	if !plugin.HasController() {
		return nil
	}
	if _, err := m.ask(ctx, csi.Call{Op: csi.Validate, Volume: volume}); err != nil && csi.CodeOf(err) != csi.Unimplemented {
		return refused("accept", volume, err)
	}
	return nil
}

func (m *Manager) create(ctx context.Context, volume *structs.CSIVolume, plugin *csi.Plugin) error {
	placed := csi.AnyCan(plugin.Controllers, csi.HasTopology)
	switch {
	case !csi.AnyCan(plugin.Controllers, csi.CanCreate):
		return invalid("plugin %q cannot create volumes: make it with the storage's own tools, and use `berth volume register`", plugin.ID)
	case volume.ExternalID != "":
		return invalid("the plugin chooses a new volume's external_id: remove it, or use `berth volume register`")
	case !placed && len(volume.RequiredTopologies)+len(volume.PreferredTopologies) > 0:
		return invalid("plugin %q has no topologies: remove topology_request", plugin.ID)
	}
	if _, _, err := reach(volume); err != nil { // before there is anything to leave behind
		return err
	}
	request := *volume
	if placed && len(request.RequiredTopologies) == 0 {
		request.RequiredTopologies = inZones(volume.Zones, plugin)
	}
	answer, err := m.ask(ctx, csi.Call{Op: csi.Create, Volume: &request})
	if code := csi.CodeOf(err); code.Pending() || code == csi.Unavailable {
		err = fmt.Errorf("%w; it is safe to try again", err)
	}
	if err != nil {
		return refused("create", volume, err)
	}
	volume.ExternalID = answer.ExternalID
	volume.Capacity = answer.Capacity
	volume.AccessibleTopologies = answer.Topologies
	if len(answer.Context) > 0 {
		volume.Context = answer.Context
	}
	if zones, _ := csi.Split(answer.Topologies); len(zones) > 0 && len(within(volume.Zones, zones)) == 0 {
		m.config.Log.Warn("a plugin made a volume in other zones than were asked for", "volume", volume.ID, "zones", zones)
		volume.Zones = nil // where it is outranks where it should be
	}
	return nil
}

// inZones returns topologies for zones, under the key that the plugin's nodes use.
func inZones(zones []string, plugin *csi.Plugin) (topologies []map[string]string) {
	var sample map[string]string
	for _, instance := range plugin.Nodes {
		if segments := instance.Node.CSINode(plugin.ID).Topology; csi.Zone(segments) != "" {
			sample = segments
		}
	}
	for _, zone := range zones {
		topologies = append(topologies, map[string]string{csi.ZoneKey(sample): zone})
	}
	return topologies
}

// within returns those of the zones that are written, or all if none is.
func within(written, zones []string) []string {
	return slices.DeleteFunc(slices.Clone(zones), func(zone string) bool { return len(written) > 0 && !slices.Contains(written, zone) })
}

// reach returns where a volume can be used, going by its topologies and the zones that are written.
func reach(volume *structs.CSIVolume) (zones []string, others []map[string]string, err error) {
	topologies := volume.AccessibleTopologies
	if len(topologies) == 0 {
		topologies = volume.RequiredTopologies
	}
	named, others := csi.Split(topologies)
	if len(named) == 0 {
		return volume.Zones, others, nil
	}
	zones = within(volume.Zones, named)
	if len(zones) == 0 {
		return nil, nil, invalid("zones has %s, but the topology of volume %q says %s: remove zones, or correct it",
			strings.Join(volume.Zones, ", "), volume.ID, strings.Join(named, ", "))
	}
	return zones, others, nil
}

// locate labels a volume with its zones. The cloud is asked only if nothing else tells, and only once.
func (m *Manager) locate(ctx context.Context, volume, old *structs.CSIVolume) (err error) {
	volume.Zones, volume.Topologies, err = reach(volume)
	if err != nil || len(volume.Zones) > 0 {
		return err
	}
	if old != nil && len(old.Zones) > 0 {
		volume.Zones = old.Zones
		return nil
	}
	if m.config.Locator == nil {
		return nil
	}
	zones, err := m.config.Locator.VolumeZones(ctx, volume.ExternalID)
	if err != nil {
		kind := errkind.Unavailable
		if k := errkind.KindOf(err); k == errkind.NotFound || k == errkind.Invalid {
			kind = errkind.Invalid
		}
		return errkind.New(kind, "the cloud did not say where volume %q is: %w; check its external_id, or write its zones", volume.ID, err)
	}
	volume.Zones = csi.Zones(zones...)
	return nil
}
