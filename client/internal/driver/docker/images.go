package docker

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/berth-scheduler/berth/internal/base/durable"
)

const fetchedFile = "images"

// images fetches the images that tasks need, and removes them when none does.
type images struct {
	engine    *engine
	config    Config
	dir       durable.Dir[map[string][]string]
	accessDir durable.Dir[access]
	pulls     pulls

	// collecting is held while an image is removed, and to begin wanting one.
	collecting sync.Mutex

	mu sync.Mutex
	// fetched has, by ID, the names under which this node pulled or loaded an image.
	// Only those are removed: any other may be the only copy.
	fetched map[string][]string
	access  access
	users   map[string]string // the image ID of each run
	wanted  map[string]int    // how many starts are looking for each name
	// lastUsed begins anew with each agent.
	lastUsed map[string]time.Time
}

func openImages(engine *engine, config Config) (*images, error) {
	m := &images{
		engine: engine, config: config, dir: durable.Dir[map[string][]string]{Path: config.Dir, Format: 1},
		accessDir: durable.Dir[access]{Path: config.Dir, Format: 1},
		access:    access{Granted: map[string]map[string]string{}, Fetching: map[string]string{}},
		pulls:     pulls{engine: engine, silence: config.PullActivityTimeout, running: map[string]*pull{}},
		fetched:   map[string][]string{}, users: map[string]string{}, wanted: map[string]int{}, lastUsed: map[string]time.Time{},
	}
	if saved, err := m.accessDir.Load(accessFile); err == nil {
		maps.Copy(m.access.Granted, saved.Granted)
		maps.Copy(m.access.Fetching, saved.Fetching)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	saved, err := m.dir.Load(fetchedFile)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	} else if err != nil {
		return nil, err
	}
	for id, names := range *saved {
		m.fetched[id], m.lastUsed[id] = names, time.Now()
	}
	return m, nil
}

func (m *images) want(name string, change int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wanted[name] += change
	if m.wanted[name] == 0 {
		delete(m.wanted, name)
	}
}

// remember needs mu held.
func (m *images) remember(id, name string) {
	m.lastUsed[id] = time.Now()
	if !slices.Contains(m.fetched[id], name) {
		m.fetched[id] = append(m.fetched[id], name)
		m.save()
	}
}

func (m *images) save() {
	if err := m.dir.Save(fetchedFile, &m.fetched); err != nil {
		m.config.Log.Warn("cannot save the list of fetched images", "error", err)
	}
}

func (m *images) use(runID, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.users[runID] = id
}

func (m *images) release(runID string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if id := m.users[runID]; m.fetched[id] != nil {
		m.lastUsed[id] = time.Now()
	}
	delete(m.users, runID)
}

// collect removes the fetched images that have been unused for the delay.
func (m *images) collect(ctx context.Context, delay time.Duration) {
	m.mu.Lock()
	ids := slices.Collect(maps.Keys(m.fetched))
	m.mu.Unlock()
	for _, id := range ids {
		m.collectOne(ctx, id, delay)
	}
}

func (m *images) collectOne(ctx context.Context, id string, delay time.Duration) {
	m.collecting.Lock()
	defer m.collecting.Unlock()
	m.mu.Lock()
	names := m.fetched[id]
	needed := time.Since(m.lastUsed[id]) < delay || slices.Contains(slices.Collect(maps.Values(m.users)), id) ||
		slices.ContainsFunc(names, func(name string) bool { return m.wanted[name] > 0 })
	m.mu.Unlock()
	if needed {
		return
	}
	err := m.remove(ctx, id, names)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil && !errdefs.IsNotFound(err) {
		// Such as when another's container has it. It gets another try after the delay.
		m.lastUsed[id] = time.Now()
		m.config.Log.Debug("cannot remove an unused image yet", "image", id, "error", err)
		return
	}
	delete(m.fetched, id)
	delete(m.lastUsed, id)
	m.save()
	for namespace, granted := range m.access.Granted {
		maps.DeleteFunc(granted, func(_, other string) bool { return other == id })
		if len(granted) == 0 {
			delete(m.access.Granted, namespace)
		}
	}
	m.saveAccess()
}

// remove leaves the image if someone else has given it a name too.
func (m *images) remove(ctx context.Context, id string, names []string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	found, err := m.engine.api(ctx).ImageInspect(ctx, id)
	if err != nil {
		return err
	}
	ours := slices.DeleteFunc(slices.Clone(found.RepoTags), func(tag string) bool { return !slices.Contains(names, tag) })
	if len(ours) == len(found.RepoTags) {
		ours = append(ours, id)
	}
	for _, name := range ours {
		if _, err := m.engine.api(ctx).ImageRemove(ctx, name, client.ImageRemoveOptions{PruneChildren: true}); err != nil {
			return err
		}
	}
	return nil
}
