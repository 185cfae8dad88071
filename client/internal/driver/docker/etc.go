package docker

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/rootfile"
	"github.com/berth-scheduler/berth/internal/dockerconf"
)

// hostResolvConfs are tried in order. The second has the servers behind systemd's stub on loopback.
var hostResolvConfs = []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"}

// resolver is the content of a resolv.conf.
type resolver struct {
	servers           []netip.Addr
	searches, options []string
}

func parseResolver(text []byte) (r resolver) {
	for line := range strings.Lines(string(text)) {
		switch fields := strings.Fields(line); {
		case len(fields) < 2:
		case fields[0] == "nameserver":
			if server, err := netip.ParseAddr(fields[1]); err == nil {
				r.servers = append(r.servers, server)
			}
		case fields[0] == "search" || fields[0] == "domain":
			r.searches = fields[1:]
		case fields[0] == "options":
			r.options = append(r.options, fields[1:]...)
		}
	}
	return r
}

// over takes from base each setting that r leaves out.
func (r resolver) over(base resolver) resolver {
	if len(r.servers) == 0 {
		r.servers = base.servers
	}
	if len(r.searches) == 0 {
		r.searches = base.searches
	}
	if len(r.options) == 0 {
		r.options = base.options
	}
	return r
}

func (r resolver) String() string {
	var text strings.Builder
	for _, server := range r.servers {
		fmt.Fprintln(&text, "nameserver", server)
	}
	if len(r.searches) > 0 {
		fmt.Fprintln(&text, "search", strings.Join(r.searches, " "))
	}
	if len(r.options) > 0 {
		fmt.Fprintln(&text, "options", strings.Join(r.options, " "))
	}
	return text.String()
}

// hostResolver leaves out the servers on loopback, which another namespace cannot reach.
func hostResolver() (r resolver) {
	for _, path := range hostResolvConfs {
		text, _ := os.ReadFile(path) // a file that is missing says nothing
		found := parseResolver(text)
		found.servers = slices.DeleteFunc(found.servers, netip.Addr.IsLoopback)
		r = r.over(found)
	}
	return r
}

// ownResolver has the settings of the task, and beneath them those of its group.
func (p *plan) ownResolver() (resolver, error) {
	own := resolver{p.config.DNSServers, p.config.DNSSearchDomains, p.config.DNSOptions}
	if p.task.ResolvConf == "" {
		return own, nil
	}
	file, err := openRegular(filepath.Dir(p.task.ResolvConf), filepath.Base(p.task.ResolvConf))
	if err != nil {
		return own, fmt.Errorf("read the group's DNS settings: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, mebibyte))
	return own.over(parseResolver(text)), err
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
	dns, err := p.ownResolver()
	if err != nil {
		return nil, err
	}
	hostname, hostnameErr := p.writeOwnFile("hostname", p.hostname()+"\n")
	resolvConf, resolvConfErr := p.writeOwnFile("resolv.conf", dns.over(hostResolver()).String())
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
