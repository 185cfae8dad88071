package network

import (
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/cniconf"
)

// iptables is the program for one family of addresses.
type iptables string

const iptables4, iptables6 iptables = "iptables", "ip6tables"

func iptablesOf(address netip.Addr) iptables {
	if address.Is4() {
		return iptables4
	}
	return iptables6
}

func (p iptables) servesAny(prefixes []netip.Prefix) bool {
	return slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return iptablesOf(prefix.Addr()) == p })
}

// table has the rules of each chain.
type table map[string][]string

func (p iptables) list(ctx context.Context, name string) (table, error) {
	listing, err := run(ctx, "", nil, string(p), "-w", "-t", name, "-S")
	t := table{}
	for line := range strings.Lines(listing) {
		command, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch chain, rule, _ := strings.Cut(rest, " "); command {
		case "-N":
			t[chain] = nil
		case "-A":
			t[chain] = append(t[chain], rule)
		}
	}
	return t, err
}

// commit applies all the commands to a table, or none. The program inherits the locks, as a plugin does.
func (p iptables) commit(ctx context.Context, name string, commands []string, locks ...*os.File) error {
	if len(commands) == 0 {
		return nil
	}
	_, err := run(ctx, "*"+name+"\n"+strings.Join(commands, "\n")+"\nCOMMIT\n", locks, string(p)+"-restore", "-w", "--noflush")
	return err
}

func jumpsTo(chain string) func(rule string) bool {
	return func(rule string) bool { return strings.HasSuffix(" "+rule, " -j "+chain) }
}

// remove returns the commands that remove a chain and the jumps to it.
func (t table) remove(chain string) (commands []string) {
	if _, exists := t[chain]; !exists {
		return nil
	}
	for from, rules := range t {
		for _, rule := range rules {
			if jumpsTo(chain)(rule) {
				commands = append(commands, "-D "+from+" "+rule)
			}
		}
	}
	return append(commands, "-F "+chain, "-X "+chain)
}

// removeMasquerade removes the NAT chain of a plugin with ipMasq. The plugins
// do so only for addresses that they find on the interface.
func removeMasquerade(ctx context.Context, network, containerID string, known []netip.Prefix) error {
	chain := fmt.Sprintf("CNI-%x", sha512.Sum512([]byte(network+containerID)))[:28] // as the plugins name it
	for _, program := range []iptables{iptables4, iptables6} {
		nat, err := program.list(ctx, "nat")
		if err != nil {
			// A host need not have NAT for a family that the allocation does not use.
			if ctx.Err() == nil && (errors.Is(err, exec.ErrNotFound) || !program.servesAny(known)) {
				continue
			}
			return err
		}
		if err := program.commit(ctx, "nat", nat.remove(chain)); err != nil {
			return err
		}
	}
	return nil
}

func run(ctx context.Context, input string, locks []*os.File, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, pluginLimit)
	defer cancel()
	var stderr strings.Builder
	cmd := new(cniconf.Exec).Command(ctx, program, args...)
	cmd.Stdin, cmd.Stderr, cmd.ExtraFiles = strings.NewReader(input), &stderr, locks
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return string(output), nil
}
