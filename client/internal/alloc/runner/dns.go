package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/client/internal/network/resolver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// dns returns the allocation's own settings, or nil if it uses the host's.
func (r *Runner) dns() *structs.DNSConfig {
	var candidates []*structs.DNSConfig
	for _, attached := range r.Networks {
		candidates = append(candidates, attached.DNS)
	}
	for _, asked := range r.Alloc.Group().Networks {
		candidates = append(candidates, asked.DNS)
	}
	for _, dns := range candidates {
		if dns != nil && len(dns.Servers)+len(dns.Searches)+len(dns.Options) > 0 {
			return dns
		}
	}
	return nil
}

func (r *Runner) writeResolvConf(context.Context) error {
	// What an earlier set-up's containers wrote there has the old network's addresses.
	if err := os.Remove(r.Dir.Hosts()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	r.ResolvConf = ""
	dns, err := r.ownDNS()
	if err != nil {
		return err
	}
	if r.Attachment != nil {
		dns = dns.Over(resolver.Config{Servers: r.Attachment.NameServers})
	}
	if dns.Empty() {
		return nil
	}
	r.ResolvConf = r.Dir.ResolvConf()
	content := network.Patient(dns.Over(resolver.Host())).String()
	if err := os.WriteFile(r.ResolvConf, []byte(content), 0o644); err != nil {
		return err
	}
	// The agent's umask must not hide it from a task's user.
	return os.Chmod(r.ResolvConf, 0o644)
}

// ownDNS returns the allocation's own settings with their references filled in.
func (r *Runner) ownDNS() (own resolver.Config, err error) {
	dns := r.dns()
	if dns == nil {
		return own, nil
	}
	env := r.environment(nil)
	fill := func(values []string) []string { return strings.Fields(env.Interpolate(strings.Join(values, " "))) }
	own.Searches, own.Options = fill(dns.Searches), fill(dns.Options)
	for _, text := range fill(dns.Servers) {
		server, err := netip.ParseAddr(text)
		if err != nil {
			return own, fmt.Errorf("the DNS server %q is not an IP address", text)
		}
		own.Servers = append(own.Servers, server)
	}
	return own, nil
}

func (r *Runner) removeResolvConf(context.Context) error {
	// The file holds nothing, and goes with the directory at the latest.
	os.Remove(r.Dir.ResolvConf())
	return nil
}

func (r *Runner) resolvConfIntact() error {
	if r.ResolvConf == "" {
		return nil
	}
	_, err := os.Stat(r.ResolvConf)
	return err
}
