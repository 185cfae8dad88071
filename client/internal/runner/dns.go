package runner

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const hostResolvConf = "/etc/resolv.conf"

// dns returns the allocation's own settings, or nil if it uses the host's.
func (r *Runner) dns() *structs.DNSConfig {
	var candidates []*structs.DNSConfig
	for _, network := range r.Networks {
		candidates = append(candidates, network.DNS)
	}
	for _, network := range r.Alloc.Group().Networks {
		candidates = append(candidates, network.DNS)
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
	dns := r.dns()
	if dns == nil {
		return nil
	}
	host, err := os.ReadFile(hostResolvConf)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	r.ResolvConf = r.Dir.ResolvConf()
	content := renderResolvConf(dns, string(host), r.environment(nil).Interpolate)
	if err := os.WriteFile(r.ResolvConf, []byte(content), 0o644); err != nil {
		return err
	}
	// The agent's umask must not hide it from a task's user.
	return os.Chmod(r.ResolvConf, 0o644)
}

// renderResolvConf takes from the host's file each setting that dns leaves out.
func renderResolvConf(dns *structs.DNSConfig, host string, interpolate func(string) string) string {
	var out strings.Builder
	section := func(keyword, separator string, values []string) {
		if len(values) > 0 {
			out.WriteString(keyword + " " + interpolate(strings.Join(values, separator)) + "\n")
			return
		}
		for line := range strings.Lines(host) {
			if fields := strings.Fields(line); len(fields) > 1 && fields[0] == keyword {
				out.WriteString(strings.Join(fields, " ") + "\n")
			}
		}
	}
	section("nameserver", "\nnameserver ", dns.Servers)
	section("search", " ", dns.Searches)
	section("options", " ", dns.Options)
	return out.String()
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
