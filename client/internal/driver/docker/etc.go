package docker

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-scheduler/berth/client/internal/alloc/rootfile"
	"github.com/berth-scheduler/berth/client/internal/network/resolver"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

// ownResolver has the settings of the task, and beneath them those of its group.
func (p *plan) ownResolver() resolver.Config {
	own := resolver.Config{Servers: p.config.DNSServers, Searches: p.config.DNSSearchDomains, Options: p.config.DNSOptions}
	return own.Over(p.task.DNS)
}

// groupResolver returns what the other tasks in the group's network see.
func (p *plan) groupResolver() (resolver.Config, error) {
	if p.task.ResolvConf == "" {
		// There are substitutes only if the network is older than the node's resolver. It has no relay then.
		servers := slices.DeleteFunc(resolver.Substitutes(netip.Addr{}), func(a netip.Addr) bool { return !a.IsValid() })
		host := resolver.Host()
		if servers != nil {
			host.Servers = servers
		}
		return host, nil
	}
	file, err := openRegular(filepath.Dir(p.task.ResolvConf), filepath.Base(p.task.ResolvConf))
	if err != nil {
		return resolver.Config{}, fmt.Errorf("read the group's DNS settings: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, mebibyte))
	return resolver.Parse(text), err
}

// openRegular opens a file in a directory that tasks may have written to, and nothing outside it.
func openRegular(dir, name string) (*os.File, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return rootfile.Open(root, name)
}

// writeNetworkFiles does for a container in its group's network what Docker does for one in its own.
func (p *plan) writeNetworkFiles() ([]dockerconf.Volume, error) {
	group, err := p.groupResolver()
	if err != nil {
		return nil, err
	}
	hostname, hostnameErr := p.writeOwnFile("hostname", p.hostname()+"\n")
	resolvConf, resolvConfErr := p.writeOwnFile("resolv.conf", p.ownResolver().Over(group).String())
	hosts, hostsErr := p.writeHosts()
	if err := errors.Join(hostnameErr, resolvConfErr, hostsErr); err != nil {
		return nil, err
	}
	volumes := []dockerconf.Volume{
		{Source: hostname, Target: "/etc/hostname"}, {Source: hosts, Target: "/etc/hosts"}, {Source: resolvConf, Target: "/etc/resolv.conf"},
	}
	if p.config.ReadonlyRootfs {
		for i := range volumes {
			volumes[i].Options = []string{"ro"}
		}
	}
	return volumes, nil
}

// writeOwnFile writes a file for this run alone, and returns its path.
func (p *plan) writeOwnFile(name, text string) (string, error) {
	if err := os.MkdirAll(p.filesDir, 0o700); err != nil {
		return "", err
	}
	path := filepath.Join(p.filesDir, name)
	// The agent's umask must not hide it from the task's user.
	return path, errors.Join(os.WriteFile(path, []byte(text), 0o644), os.Chmod(path, 0o644))
}
