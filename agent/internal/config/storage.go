package config

import (
	"fmt"
	"math"

	"github.com/berth-scheduler/berth/client"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (c *Config) attachmentSlots(d *rule.Decoder, key string, v document.Value) {
	slots := int64(-1)
	rule.Integer(&slots, 0, math.MaxInt32)(d, key, v)
	if slots >= 0 {
		c.Client.Storage.AttachmentSlots = &slots
	}
}

func (c *Config) hostVolume(name string) rule.Rule {
	return namedBlock(&c.Client.Storage.HostVolumes, name, func(volume *structs.HostVolume) rule.Keys {
		return rule.Keys{"path": rule.Set(&volume.Path, parsePath), "read_only": rule.Bool(&volume.ReadOnly)}
	})
}

func (c *Config) csiPlugin(id string) rule.Rule {
	return namedBlock(&c.Client.Storage.CSIPlugins, id, func(plugin *client.CSIPlugin) rule.Keys {
		return rule.Keys{
			"endpoint":       rule.Text(&plugin.Endpoint),
			"type":           rule.Text(&plugin.Type),
			"refresh_period": rule.Duration(&plugin.RefreshPeriod),
		}
	})
}

// namedBlock is the rule of a block that is kept in a map. Blocks of one name merge.
func namedBlock[T any](target *map[string]T, name string, keysOf func(*T) rule.Keys) rule.Rule {
	return func(d *rule.Decoder, key string, v document.Value) {
		if v.Shape == document.Scalar {
			kind := key[len("client.") : len(key)-len(name)-1]
			d.Failf(v.At, `%s needs a name, as in: %[1]s "NAME" { ... }`, kind)
			return
		}
		if *target == nil {
			*target = map[string]T{}
		}
		merged := (*target)[name]
		rule.Block(keysOf(&merged))(d, key, v)
		(*target)[name] = merged
	}
}

func (c *Config) checkStorage(d *rule.Decoder) {
	if !c.Client.Enabled {
		return
	}
	if err := c.Client.Storage.Validate(); err != nil {
		d.Problems.AddError(fmt.Errorf("in the client block: %w", err))
	}
}
