package network

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
	"github.com/moby/sys/mountinfo"

	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const collectionInterval = 10 * time.Minute

// collections has a lock for each network's name, since CNI forbids a GC beside an ADD or a DEL.
type collections struct{ byName sync.Map }

func (c *collections) of(name string) *sync.RWMutex {
	found, _ := c.byName.LoadOrStore(name, new(sync.RWMutex))
	return found.(*sync.RWMutex)
}

// CollectGarbage has the plugins of the networks that ask for it free what they have leaked, now and then, until ctx ends.
func (m *Manager) CollectGarbage(ctx context.Context) {
	for {
		networks, _, _ := cni.Load(m.config.CNIConfigDir) // The fingerprint reports what cannot be read.
		for _, network := range networks {
			m.collect(ctx, structs.NetworkModeCNIPrefix+network.Name)
		}
		if !retry.Sleep(ctx, collectionInterval) {
			return
		}
	}
}

// collect runs GC on a network that asks for it, speaks it and is not busy.
func (m *Manager) collect(ctx context.Context, mode string) {
	definition, err := m.currentDefinition(mode)
	if err != nil || !definition.AsksForGC() {
		return
	}
	definition = negotiate(definition, filepath.SplitList(m.config.CNIPath))
	if speaks, _ := version.GreaterThanOrEqualTo(definition.SpecVersion(), "1.1.0"); !speaks {
		return
	}
	lock := m.collections.of(definition.Name)
	if !lock.TryLock() {
		return
	}
	defer lock.Unlock()
	if err := m.runGC(ctx, definition); err != nil && ctx.Err() == nil {
		m.log.Warn("cannot collect a network's garbage", "mode", mode, "error", err)
	}
}

func (m *Manager) runGC(ctx context.Context, definition *cni.Network) error {
	valid, err := m.validAttachments(definition)
	if err != nil {
		return err
	}
	// libcni would DEL what its cache has beyond the valid ones, so it gets an empty cache.
	noCache := filepath.Join(m.config.StateDir, "network", "no-cache")
	cni := libcni.NewCNIConfigWithCacheDir(filepath.SplitList(m.config.CNIPath), noCache, &cni.Exec{})
	list := *definition.NetworkConfigList
	list.CNIVersion = definition.SpecVersion()
	ctx, cancel := context.WithTimeout(ctx, pluginLimit)
	defer cancel()
	return cni.GCNetworkList(ctx, &list, &libcni.GCArgs{ValidAttachments: valid})
}

// validAttachments lists all that anyone on the host may hold in a network, since GC frees the rest.
// Too many do no harm, and a source that cannot be read is an error.
func (m *Manager) validAttachments(definition *cni.Network) ([]types.GCAttachment, error) {
	own, errOwn := m.berthAttachments()
	cached, errCached := cachedAttachments(definition.Name)
	leased, errLeased := leasedAttachments(definition)
	return append([]types.GCAttachment{}, slices.Concat(own, cached, leased)...), errors.Join(errOwn, errCached, errLeased)
}

// berthAttachments finds this client's, and by their namespaces those of the host's other clients.
func (m *Manager) berthAttachments() (valid []types.GCAttachment, err error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("nsfs"))
	if err != nil {
		return nil, err
	}
	parents := []string{m.allocsDir(), m.trialsDir()}
	for _, mount := range mounts {
		parent := filepath.Dir(filepath.Dir(mount.Mountpoint))
		if strings.HasSuffix(parent, "/network/allocs") && !slices.Contains(parents, parent) {
			parents = append(parents, parent)
		}
	}
	for _, parent := range parents {
		containers, err := readDir(parent)
		if err != nil {
			return nil, err
		}
		for _, container := range containers {
			files, err := readDir(filepath.Join(parent, container.Name()))
			if err != nil {
				return nil, err
			}
			// An interface's journal is written before its first plugin runs.
			for _, file := range files {
				if name, ok := strings.CutSuffix(file.Name(), ".json"); ok && name != spareName {
					valid = append(valid, types.GCAttachment{ContainerID: container.Name(), IfName: name})
				}
			}
		}
	}
	return valid, nil
}

// readDir takes a directory that is missing for an empty one.
func readDir(path string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// cachedAttachments reads libcni's shared cache, in which containerd, CRI-O and others record theirs.
func cachedAttachments(network string) (valid []types.GCAttachment, err error) {
	cached, err := libcni.NewCNIConfig(nil, nil).GetCachedAttachments("")
	for _, attachment := range cached {
		if attachment.Network == network {
			valid = append(valid, types.GCAttachment{ContainerID: attachment.ContainerID, IfName: attachment.IfName})
		}
	}
	return valid, err
}

// leasedAttachments covers runtimes that keep no such cache. Teardown frees Berth's own leases.
func leasedAttachments(definition *cni.Network) (valid []types.GCAttachment, err error) {
	pools, _ := definition.Pools() // host-local leases nothing from invalid ranges.
	for _, pool := range pools {
		leases, err := cni.ReadLeases(pool.LeaseDir)
		if err != nil {
			return nil, err
		}
		for _, lease := range leases {
			valid = append(valid, types.GCAttachment{ContainerID: lease.ContainerID, IfName: lease.Interface})
		}
	}
	return valid, nil
}
