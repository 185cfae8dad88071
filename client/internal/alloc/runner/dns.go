package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/alloc/nodefault"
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
	r.ResolvConf, r.AsksResponder = "", false
	dns, err := r.ownDNS()
	if err != nil {
		return err
	}
	content := ""
	if r.Attachment != nil && len(r.Attachment.Networks) > 0 {
		content, err = r.serveNames(&dns)
		if err != nil {
			return nodefault.Mark(err)
		}
	}
	if dns.Empty() {
		return nil
	}
	r.ResolvConf = r.Dir.ResolvConf()
	content += dns.Over(resolver.Host()).String()
	if err := os.WriteFile(r.ResolvConf, []byte(content), 0o644); err != nil {
		return err
	}
	// The agent's umask must not hide it from a task's user.
	return os.Chmod(r.ResolvConf, 0o644)
}

// serveNames puts the node's responder before the allocation's servers, and returns a comment that says so. A resolver
// among its tasks stays in front: it may take its own servers from the file, and would then ask itself.
func (r *Runner) serveNames(dns *resolver.Config) (comment string, err error) {
	if slices.ContainsFunc(dns.Servers, func(server netip.Addr) bool { return server.IsLoopback() || server == network.NameServer }) {
		return "", r.host.Network.ServeNames(r.Attachment, r.Alloc.Namespace, nil)
	}
	servers, others := dns.Servers, "the host's name servers"
	if len(servers) > 0 {
		others = strings.Trim(fmt.Sprint(servers), "[]")
	}
	dns.Servers, r.AsksResponder = []netip.Addr{network.NameServer}, true
	return "# Berth answers for its services, and passes other names on to " + others + "\n",
		r.host.Network.ServeNames(r.Attachment, r.Alloc.Namespace, servers)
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
