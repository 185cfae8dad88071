package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Cluster is what the servers have agreed about themselves.
type Cluster struct {
	ID           string // empty until the first leader has chosen it
	FeatureLevel int
	// RestoredFrom is the ID of the cluster in which the state began, once it has been through a restore.
	RestoredFrom string
	// Exposed is the index of the last entry that removed a secret that was in the clear.
	Exposed uint64 `msg:",omitempty" level:"2"`
}

// Origin is the ID by which nodes know the cluster. Unlike ID, it travels with a snapshot.
func (c Cluster) Origin() string { return cmp.Or(c.RestoredFrom, c.ID) }

func (c Cluster) check() error {
	if c.FeatureLevel > feature.Latest {
		return fmt.Errorf("the cluster is at feature level %d, and this server supports %d: %w",
			c.FeatureLevel, feature.Latest, ErrNewerFormat)
	}
	return nil
}

// Cluster returns the cluster's identity.
func (s *Snapshot) Cluster() Cluster { return s.marks.Cluster }

// SetCluster names a new cluster, or raises its level. Neither is ever undone.
type SetCluster struct{ Cluster Cluster }

func (c *SetCluster) apply(t *tx) error {
	own := &t.marks.Cluster
	own.ID = cmp.Or(own.ID, c.Cluster.ID)
	if c.Cluster.FeatureLevel > own.FeatureLevel {
		storedPlain := !t.has(feature.SealedVolumes) && t.marks.Volumes != 0
		own.FeatureLevel = c.Cluster.FeatureLevel
		if storedPlain { // even the secrets of volumes that are gone are still in the log
			t.endExposure()
		}
		t.changes.Rules = true
	}
	return nil
}

// MarkRestored readies a saved state to replace that of a running cluster. The
// nodes may hold more than it knows, so none takes work until it has said what it holds.
type MarkRestored struct {
	Time      int64
	ClusterID string
}

func (c *MarkRestored) apply(t *tx) error {
	t.marks.Cluster.RestoredFrom = t.marks.Cluster.Origin()
	t.marks.Restored, t.marks.Cluster.ID = t.index, c.ClusterID
	for _, old := range slices.Collect(nodes.Scan(t.txn, byID, nil)) {
		record := old.edit()
		if record.Node.Status != structs.NodeStatusDown {
			t.setStatus(record.Node, structs.NodeStatusInitializing, "Cluster restored from a snapshot", c.Time)
			record.Node.Unheard = true
			t.putNode(record)
		}
	}
	return nil
}
