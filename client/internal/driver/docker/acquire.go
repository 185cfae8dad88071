package docker

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/image"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

const accessFile = "access"

// access says who may run the images that the node has fetched. The daemon itself would run any for anyone.
type access struct {
	// Granted has, by namespace and name, the ID of each image that a task has pulled or loaded.
	Granted map[string]map[string]string
	// Fetching has the ID, if any, that a name had before a fetch whose outcome is not recorded yet.
	Fetching map[string]string
}

// acquire returns the task's image, which stays until the run releases it. That is one that its
// namespace has fetched, or one that the node's operator has put there.
func (m *images) acquire(ctx context.Context, runID string, task *driver.Task, config *dockerconf.Task) (image.InspectResponse, error) {
	name, fetch := config.Image.Name, func() error { return m.download(ctx, task, config) }
	afresh := config.ForcePull || config.Image.Moving
	if config.Load != "" {
		archive, err := openArchive(task, config)
		if err != nil {
			return image.InspectResponse{}, err
		}
		defer archive.Close()
		name = archive.tag
		afresh = false
		fetch = func() error {
			task.Progress("Loading image from " + config.Load)
			return archive.load(ctx, m.engine)
		}
	}
	m.collecting.Lock()
	m.want(name, 1)
	granted := m.granted(task.Namespace, name)
	m.use(runID, granted)
	m.collecting.Unlock()
	defer m.want(name, -1)

	found, err := m.lookUp(ctx, name)
	if err != nil {
		return found, err
	}
	switch {
	case afresh:
	case found.ID != "" && (found.ID == granted || m.isNodes(name, found)):
		m.hand(runID, task.Namespace, found.ID, name, config.Image.Name)
		return found, nil
	case granted != "": // its name in the daemon is another, or has moved on
		if own, err := m.lookUp(ctx, granted); err != nil || own.ID != "" {
			return own, err
		}
	}
	found, err = m.fetch(ctx, name, found.ID, fetch)
	if err == nil {
		m.hand(runID, task.Namespace, found.ID, name, config.Image.Name)
	}
	return found, err
}

// fetch sees to it that what arrives under a name is never taken for the operator's.
func (m *images) fetch(ctx context.Context, name, before string, perform func() error) (image.InspectResponse, error) {
	m.beginFetch(name, before)
	failure := perform()
	// A fetch that was given up may have ended all the same.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	found, err := m.lookUp(ctx, name)
	if err != nil {
		return found, cmp.Or(failure, err)
	}
	m.endFetch(name, found.ID)
	if failure == nil && found.ID == "" {
		failure = fmt.Errorf("what was fetched does not have the image %s: check the name and its tag", name)
	}
	return found, failure
}

// lookUp returns no ID for an image that the daemon lacks.
func (m *images) lookUp(ctx context.Context, name string) (image.InspectResponse, error) {
	found, err := m.engine.api(ctx).ImageInspect(ctx, name)
	if err != nil && !errdefs.IsNotFound(err) {
		return image.InspectResponse{}, fmt.Errorf("look for the image %s: %w", name, err)
	}
	return found.InspectResponse, nil
}

func (m *images) download(ctx context.Context, task *driver.Task, config *dockerconf.Task) (err error) {
	image := config.Image
	if image.Registry == "" {
		return fmt.Errorf("the image %s cannot be pulled by its ID: name its repository", image.Name)
	}
	limit := cmp.Or(config.ImagePullTimeout, m.config.ImagePullTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took more than %v: raise image_pull_timeout", limit))
	defer cancel()
	logins := m.config.Plugin
	if !consent.Matches(logins.AuthNamespaces, task.Namespace) {
		logins.AuthConfig, logins.AuthHelper = "", ""
	}
	auth, err := findLogin(ctx, &logins, config)
	if err != nil && !config.AuthSoftFail {
		return fmt.Errorf("find the login for %s: %w; with auth_soft_fail the image is pulled without one", image.Registry, err)
	}
	task.Progress("Downloading image")
	err = m.pulls.pull(ctx, image.Name, auth, task.Progress)
	if err != nil && auth != (login{}) && config.AuthSoftFail && ctx.Err() == nil {
		err = m.pulls.pull(ctx, image.Name, login{}, task.Progress)
	}
	if err != nil {
		return fmt.Errorf("pull the image %s: %w; each namespace pulls for itself, with its task's auth block or the node's login",
			image.Name, err)
	}
	return nil
}

// granted returns the ID that a name has for a namespace, or "". The name may be that ID.
func (m *images) granted(namespace, name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range m.access.Granted[namespace] {
		if id == name {
			return id
		}
	}
	return m.access.Granted[namespace][name]
}

// isNodes reports whether an image came by its name through someone other than this node's tasks.
func (m *images) isNodes(name string, found image.InspectResponse) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, tag := range slices.Concat(found.RepoTags, found.RepoDigests) {
		if before, fetching := m.access.Fetching[tag]; fetching && before != found.ID {
			return false
		}
	}
	names := m.fetched[found.ID]
	return names == nil || slices.Contains(found.RepoTags, name) && !slices.Contains(names, name)
}

func (m *images) beginFetch(name, before string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, fetching := m.access.Fetching[name]; !fetching {
		m.access.Fetching[name] = before
		m.saveAccess()
	}
}

func (m *images) endFetch(name, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if before, fetching := m.access.Fetching[name]; id != "" && (id != before || !fetching) {
		m.remember(id, name)
	}
	if m.wanted[name] == 1 {
		delete(m.access.Fetching, name)
		m.saveAccess()
	}
}

// hand gives an image to a run, and to its namespace under the names.
func (m *images) hand(runID, namespace, id string, names ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.users[runID] = id
	for _, name := range names {
		if m.fetched[id] == nil || m.access.Granted[namespace][name] == id {
			continue
		}
		if m.access.Granted[namespace] == nil {
			m.access.Granted[namespace] = map[string]string{}
		}
		m.access.Granted[namespace][name] = id
		m.saveAccess()
	}
}

func (m *images) saveAccess() {
	if err := m.accessDir.Save(accessFile, &m.access); err != nil {
		m.config.Log.Warn("cannot save which namespace has fetched which image", "error", err)
	}
}
