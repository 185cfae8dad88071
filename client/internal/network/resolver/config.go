// Package resolver gives tasks in another network namespace a name server that they can reach.
package resolver

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// Tests replace these.
var (
	hostFile = "/etc/resolv.conf"
	// upstreamFile has the servers behind systemd-resolved's stub.
	upstreamFile = "/run/systemd/resolve/resolv.conf"
)

// Port is that of every name server in a resolv.conf.
const Port = 53

var systemdStubs = []netip.Addr{netip.MustParseAddr("127.0.0.53"), netip.MustParseAddr("127.0.0.54")}

// Config is the content of a resolv.conf.
type Config struct {
	Servers           []netip.Addr
	Searches, Options []string
}

// Parse reads a resolv.conf, and passes over what it does not know.
func Parse(text []byte) (c Config) {
	for line := range strings.Lines(string(text)) {
		switch fields := strings.Fields(line); {
		case len(fields) < 2:
		case fields[0] == "nameserver":
			if server, err := netip.ParseAddr(fields[1]); err == nil {
				c.Servers = append(c.Servers, server)
			}
		case fields[0] == "search" || fields[0] == "domain":
			c.Searches = fields[1:]
		case fields[0] == "options":
			c.Options = append(c.Options, fields[1:]...)
		}
	}
	return c
}

func read(path string) Config {
	text, _ := os.ReadFile(path) // A file that is missing says nothing.
	return Parse(text)
}

// Host returns the host's settings.
func Host() Config { return read(hostFile) }

// Empty reports whether c has no setting.
func (c Config) Empty() bool { return len(c.Servers)+len(c.Searches)+len(c.Options) == 0 }

// Over takes from base each setting that c leaves out.
func (c Config) Over(base Config) Config {
	if len(c.Servers) == 0 {
		c.Servers = base.Servers
	}
	if len(c.Searches) == 0 {
		c.Searches = base.Searches
	}
	if len(c.Options) == 0 {
		c.Options = base.Options
	}
	return c
}

func (c Config) String() string {
	var text strings.Builder
	for _, server := range c.Servers {
		fmt.Fprintln(&text, "nameserver", server)
	}
	if len(c.Searches) > 0 {
		fmt.Fprintln(&text, "search", strings.Join(c.Searches, " "))
	}
	if len(c.Options) > 0 {
		fmt.Fprintln(&text, "options", strings.Join(c.Options, " "))
	}
	return text.String()
}

// onlyForHost reports whether an address means something else, or nothing, in another namespace.
func onlyForHost(server netip.Addr) bool {
	return server.IsLoopback() || server.IsUnspecified() || server.Zone() != ""
}

// Substitutes returns the servers that another namespace uses in place of the host's, or nil if those
// will do. They are the ones behind systemd's stub, or else the host's with relay for those out of reach.
func Substitutes(relay netip.Addr) []netip.Addr {
	servers := Host().Servers
	if !slices.ContainsFunc(servers, onlyForHost) {
		return nil
	}
	if slices.Contains(systemdStubs, servers[0]) {
		if upstream := slices.DeleteFunc(read(upstreamFile).Servers, onlyForHost); len(upstream) > 0 {
			return upstream
		}
	}
	first := slices.IndexFunc(servers, onlyForHost)
	return slices.Insert(slices.DeleteFunc(servers, onlyForHost), first, relay)
}
