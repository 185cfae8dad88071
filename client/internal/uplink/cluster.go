package uplink

import (
	"errors"
	"io/fs"
	"sync"

	"github.com/berth-scheduler/berth/internal/base/durable"
)

const clusterName = "cluster"

// Cluster remembers whose allocations the node runs. Another cluster knows
// nothing of them, and would have them all stopped.
type Cluster struct {
	store durable.Dir[membership]

	mu            sync.Mutex
	latest, saved membership
}

type membership struct{ ID string }

// RecallCluster reads what was saved. Without that, any cluster may have the node.
func RecallCluster(stateDir string) (*Cluster, error) {
	c := &Cluster{store: durable.Dir[membership]{Path: stateDir, Format: 1}}
	saved, err := c.store.Load(clusterName)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return nil, err
	}
	c.latest, c.saved = *saved, *saved
	return c, nil
}

func (c *Cluster) id() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.latest.ID
}

// join takes effect even if it cannot be saved: a node with a full disk must still stop its tasks when told to.
func (c *Cluster) join(id string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest.ID = id
	if c.latest == c.saved {
		return nil
	}
	err := c.store.Save(clusterName, &c.latest)
	if err == nil {
		c.saved = c.latest
	}
	return err
}
