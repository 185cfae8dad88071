package probe

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// filterProblem says why a plugin cannot write its rules.
func filterProblem(ctx context.Context, filter cni.Filter, plugin pluginInfo) string {
	who := filter.Plugin
	if filter.Setting != "" {
		who += "'s " + filter.Setting
	}
	program := "iptables"
	if filter.IPv6 && onPath(program) {
		program = "ip6tables"
	}
	// The release that brought CNI 1.1 also brought nftables. Earlier ones ignore the choice of a backend.
	knowsNFT := filter.Plugin != "firewall" && slices.Contains(plugin.specs, "1.1.0")
	switch {
	case filter.Backend == "firewalld":
		if firewalldRuns(ctx) {
			return ""
		}
		return who + " needs firewalld, which is not running: start it, or change the backend"
	case filter.Setting == "macspoofchk", filter.Backend == "nftables" && knowsNFT:
		program = "nft"
	case filter.Backend != "" || onPath(program):
	case knowsNFT && !onPath("iptables") && onPath("nft"), filter.Plugin == "firewall" && firewalldRuns(ctx):
		return ""
	}
	if onPath(program) {
		return ""
	}
	return fmt.Sprintf("%s needs %s on the agent's PATH: install it", who, program)
}

// firewalldRuns asks as the firewall plugin does.
func firewalldRuns(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return false
	}
	defer bus.Close()
	var runs bool
	err = bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.NameHasOwner", 0, "org.fedoraproject.FirewallD1").Store(&runs)
	return err == nil && runs
}

// natChains remembers which chains iptables' nat table has, since each answer takes a run of the program.
type natChains map[string]natChain

type natChain struct {
	missing bool
	expires time.Time
}

func (n natChains) problem(ctx context.Context, name string) string {
	chain := n[name]
	if time.Now().After(chain.expires) {
		ctx, cancel := context.WithTimeout(ctx, answerLimit)
		defer cancel()
		err := exec.CommandContext(ctx, "iptables", "-t", "nat", "-S", name).Run()
		exit, _ := errors.AsType[*exec.ExitError](err)
		chain = natChain{missing: exit != nil && exit.ExitCode() == 1, expires: time.Now().Add(time.Second)}
		n[name] = chain
	}
	if !chain.missing {
		return ""
	}
	return fmt.Sprintf("portmap: iptables' nat table has no chain %s: remove externalSetMarkChain, or make the chain", name)
}

// dhcpProblem connects, since a daemon that was killed leaves its socket behind.
func dhcpProblem(socket string) string {
	connection, err := net.DialTimeout("unix", socket, time.Second)
	if err != nil {
		return fmt.Sprintf("dhcp: its daemon does not answer on %s: run `dhcp daemon`", socket)
	}
	_ = connection.Close()
	return ""
}

const tuningAllowlist = "etc/cni/tuning/allowlist.conf"

// allowlistProblem names a sysctl that the host forbids tuning to set.
func allowlistProblem(root fs.FS, keys []string) string {
	if len(keys) == 0 {
		return ""
	}
	allowlist, err := fs.ReadFile(root, tuningAllowlist)
	if err != nil {
		return ""
	}
	for _, key := range keys {
		allowed := slices.ContainsFunc(strings.Fields(string(allowlist)), func(pattern string) bool {
			matches, _ := regexp.MatchString(pattern, key)
			return matches
		})
		if !allowed {
			return fmt.Sprintf("tuning: /%s does not allow sysctl %s: add it there, or remove it", tuningAllowlist, key)
		}
	}
	return ""
}
