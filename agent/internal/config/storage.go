package config

import (
	"fmt"
	"math"

	"github.com/berth-scheduler/berth/client"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (c *Config) attachmentSlots(d *decoder, key string, v value) {
	slots := int64(-1)
	integer(&slots, 0, math.MaxInt32)(d, key, v)
	if slots >= 0 {
		c.Client.Storage.AttachmentSlots = &slots
	}
}

func (c *Config) hostVolume(name string) rule {
	return namedBlock(&c.Client.Storage.HostVolumes, name, func(volume *structs.HostVolume) keys {
		return keys{"path": set(&volume.Path, parsePath), "read_only": boolean(&volume.ReadOnly)}
	})
}

func (c *Config) csiPlugin(id string) rule {
	return namedBlock(&c.Client.Storage.CSIPlugins, id, func(plugin *client.CSIPlugin) keys {
		return keys{"endpoint": text(&plugin.Endpoint), "type": text(&plugin.Type), "refresh_period": duration(&plugin.RefreshPeriod)}
	})
}

// namedBlock is the rule of a block that is kept in a map. Blocks of one name merge.
func namedBlock[T any](target *map[string]T, name string, keysOf func(*T) keys) rule {
	return func(d *decoder, key string, v value) {
		if v.shape == scalar {
			kind := key[len("client.") : len(key)-len(name)-1]
			d.fail(v.at, `%s needs a name, as in: %[1]s "NAME" { ... }`, kind)
			return
		}
		if *target == nil {
			*target = map[string]T{}
		}
		merged := (*target)[name]
		block(keysOf(&merged))(d, key, v)
		(*target)[name] = merged
	}
}

func (c *Config) checkStorage(d *decoder) {
	if !c.Client.Enabled {
		return
	}
	if err := c.Client.Storage.Validate(); err != nil {
		d.problems = append(d.problems, fmt.Errorf("in the client block: %w", err))
	}
}
