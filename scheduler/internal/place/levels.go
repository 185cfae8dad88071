package place

import (
	"strconv"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// SetFeatureLevel sets the cluster's level. No placement uses what is above it.
func (c *Cluster) SetFeatureLevel(level int) { c.level = level }

// clientNeed returns the level that a node must have to run a group's tasks as they are written.
func clientNeed(group *structs.TaskGroup) feature.Need {
	if need := feature.Needs(group); need.Level > feature.First {
		return need
	}
	return feature.Need{}
}

// arrivalNeed is clientNeed for a replica that is not on the node yet.
// Below DiskMigration, the servers know no node's level, and copy no disk.
func (c *Cluster) arrivalNeed(job *structs.Job, group *structs.TaskGroup) feature.Need {
	need := clientNeed(group)
	moves := job.Type == structs.JobTypeService || job.Type == structs.JobTypeBatch
	if moves && group.EphemeralDisk.Migrate && c.level >= feature.DiskMigration && need.Level < feature.DiskMigration {
		return feature.Need{Level: feature.DiskMigration, Field: "ephemeral_disk.migrate"}
	}
	return need
}

func levelCheck(need feature.Need) check {
	outdated := cause{reason: structs.ReasonClientOutdated, subject: need.Field, number: int64(need.Level)}
	return requires(hasLevel, strconv.Itoa(need.Level), outdated)
}

// FeatureLevel returns the cluster's.
func (c *Cluster) FeatureLevel() int { return c.level }
