package network

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/berth-scheduler/berth/client/internal/network/names"
)

// NameServer is the only name server of an allocation that has interfaces of its own. It is local to the namespace.
var NameServer = netip.MustParseAddr("169.254.53.53")

const (
	// responderPort is neither ephemeral nor dynamic. Rules in the namespace lead port 53 there, so that a task may still listen on that.
	responderPort = 61053
	// siteFile is in an attachment's directory. It need not outlast a reboot, since the namespace does not.
	siteFile = "names.json"
)

// MirrorFile returns where the node's mirror of the directory is saved.
func (m *Manager) MirrorFile() string { return filepath.Join(m.config.StateDir, "directory") }

// resumeNames finds the allocations that an earlier agent set up.
func (m *Manager) resumeNames() *names.Keeper {
	sites := map[string]names.Site{}
	ids, err := m.Attached()
	for _, id := range ids {
		site, errLoad := loadSite(filepath.Join(m.allocsDir(), id))
		if errLoad == nil && isNamespace(site.Network) {
			sites[id] = site
		} else if !errors.Is(errLoad, fs.ErrNotExist) && isNamespace(filepath.Join(m.allocsDir(), id, "netns")) {
			err = errors.Join(err, errLoad)
		}
	}
	if err != nil {
		m.log.Error("some running allocations have no name server", "error", err)
	}
	return names.NewKeeper(filepath.Join(m.config.StateDir, "dns"), m.MirrorFile(), sites, m.log)
}

func loadSite(dir string) (site names.Site, err error) {
	text, err := os.ReadFile(filepath.Join(dir, siteFile))
	if err != nil {
		return site, err
	}
	return site, json.Unmarshal(text, &site)
}

// ServeNames has NameServer answer in an attachment that is up. namespace is the allocation's, and servers, if any,
// are asked for other names in place of the host's.
func (m *Manager) ServeNames(a *Attachment, namespace string, servers []netip.Addr) error {
	keeper := m.names() // before the file is there for it to find
	port, err := leadToResponder(a.NamespacePath)
	if err != nil {
		return err
	}
	site := names.Site{Network: a.NamespacePath, Listen: netip.AddrPortFrom(NameServer, port), Namespace: namespace, Servers: servers}
	text, err := json.Marshal(site)
	if err == nil {
		err = os.WriteFile(filepath.Join(a.dir(), siteFile), text, 0o600)
	}
	if err != nil {
		return err
	}
	return keeper.Add(a.ContainerID, site)
}

// RelayNames has the responder pass the queries of some callers from an address of the host's to its resolvers.
// The zero address ends that.
func (m *Manager) RelayNames(listen netip.AddrPort, callers netip.Prefix) error {
	const id = "host"
	if !listen.IsValid() {
		m.names().Remove(id)
		return nil
	}
	return m.names().Add(id, names.Site{Listen: listen, Callers: callers})
}

// KeepNames keeps the responder at work until ctx ends.
func (m *Manager) KeepNames(ctx context.Context) { m.names().Run(ctx) }

// LeaveNames leaves the responder to the next agent, or ends it if nobody needs it.
func (m *Manager) LeaveNames() { m.names().Close() }
