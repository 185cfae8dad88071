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

func (p *plan) hosts() (string, error) {
	var text strings.Builder
	text.WriteString("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n")
	for _, host := range p.config.ExtraHosts {
		if host.Address == dockerconf.HostGateway {
			if !p.daemon.bridgeIP.IsValid() {
				return "", errors.New("extra_hosts names host-gateway, and Docker has no bridge here: write the node's address")
			}
			host.Address = p.daemon.bridgeIP.String()
		}
		fmt.Fprintf(&text, "%s\t%s\n", host.Address, host.Name)
	}
	address := p.task.Env["NOMAD_ALLOC_IP"]
	if _, err := netip.ParseAddr(address); err != nil {
		address = "127.0.0.1"
	}
	fmt.Fprintf(&text, "%s\t%s\n", address, p.hostname())
	return text.String(), nil
}

// writeNetworkFiles does for a container in its group's network what Docker does for one in its own.
func (p *plan) writeNetworkFiles() ([]dockerconf.Volume, error) {
	dns, dnsErr := p.ownResolver()
	hosts, hostsErr := p.hosts()
	if err := errors.Join(dnsErr, hostsErr, os.MkdirAll(p.filesDir, 0o700)); err != nil {
		return nil, err
	}
	var volumes []dockerconf.Volume
	for _, file := range []struct{ name, text string }{
		{"hostname", p.hostname() + "\n"}, {"hosts", hosts}, {"resolv.conf", dns.over(hostResolver()).String()},
	} {
		v := dockerconf.Volume{Source: filepath.Join(p.filesDir, file.name), Target: "/etc/" + file.name}
		// The agent's umask must not hide it from the task's user.
		if err := errors.Join(os.WriteFile(v.Source, []byte(file.text), 0o644), os.Chmod(v.Source, 0o644)); err != nil {
			return nil, err
		}
		if p.config.ReadonlyRootfs {
			v.Options = []string{"ro"}
		}
		volumes = append(volumes, v)
	}
	return volumes, nil
}
