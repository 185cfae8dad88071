package state

import (
	"github.com/berth-scheduler/berth/internal/feature"
)

// Level returns the cluster's feature level.
func (s *Snapshot) Level() int { return max(feature.First, s.marks.Cluster.FeatureLevel) }

// Has reports whether all servers support a feature.
func (s *Snapshot) Has(level int) bool { return s.Level() >= level }

// has guards each change in what an entry does. Below the level, an older server may be applying the same entry.
func (t *tx) has(level int) bool { return t.marks.Cluster.FeatureLevel >= level }

// Needs returns the level that a cluster must have before a command is proposed.
func Needs(command Command) feature.Need {
	need := feature.Needs(command)
	if kind := commandTypes[kindOf(command)]; kind.level > need.Level {
		return feature.Need{Level: kind.level, Field: kind.name}
	}
	return need
}
