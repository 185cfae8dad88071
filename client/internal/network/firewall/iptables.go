package firewall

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
	"time"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// programLimit bounds one run of iptables or firewall-cmd.
const programLimit = time.Minute

// iptables is the name of one of the programs of that kind.
type iptables string

func (v family) iptables() iptables {
	if v == ipv4 {
		return "iptables"
	}
	return "ip6tables"
}

func onPath[Name ~string](program Name) bool {
	_, err := exec.LookPath(string(program))
	return err == nil
}

// legacyTables names the kernel's tables of legacy iptables, whose changes send no events.
func (v family) legacyTables() []string {
	file := map[family]string{ipv4: "ip_tables_names", ipv6: "ip6_tables_names"}[v]
	names, _ := os.ReadFile("/proc/thread-self/net/" + file) // The kernel may lack them.
	return strings.Fields(string(names))
}

func usesLegacyIptables() bool { return len(ipv4.legacyTables())+len(ipv6.legacyTables()) > 0 }

// variants returns the programs of both kinds of iptables, on a host that may use both.
func (v family) variants() []iptables {
	if !slices.Contains(v.legacyTables(), "filter") {
		return nil
	}
	return slices.DeleteFunc([]iptables{v.iptables() + "-legacy", v.iptables() + "-nft"}, func(p iptables) bool { return !onPath(p) })
}

// ipTable has the rules of each chain of an iptables table. A policy of DROP counts as a rule.
type ipTable map[string][]string

func (p iptables) list(ctx context.Context, name string) (ipTable, error) {
	listing, err := run(ctx, "", string(p), "-w", "-t", name, "-S")
	t := ipTable{}
	for line := range strings.Lines(listing) {
		command, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch chain, rule, _ := strings.Cut(rest, " "); command {
		case "-N":
			t[chain] = nil
		case "-P":
			if rule == "DROP" {
				t[chain] = []string{"-j DROP"}
			}
		case "-A":
			t[chain] = append(t[chain], rule)
		}
	}
	return t, err
}

// commit applies all the commands to a table, or none.
func (p iptables) commit(ctx context.Context, name string, commands []string) error {
	if len(commands) == 0 {
		return nil
	}
	_, err := run(ctx, "*"+name+"\n"+strings.Join(commands, "\n")+"\nCOMMIT\n", string(p)+"-restore", "-w", "--noflush")
	return err
}

func jumpsTo(chain string) func(rule string) bool {
	return func(rule string) bool { return strings.HasSuffix(" "+rule, " -j "+chain) }
}

// ipChain is an iptables chain that Berth needs.
type ipChain struct {
	name string
	// jump is the command that leads to it, without its target.
	jump string
	// rules are all that it holds, spelt as iptables lists them.
	rules []string
	// shared is set if its content is left to others.
	shared bool
}

// ensure returns the commands that give the table the chains.
func (t ipTable) ensure(chains []ipChain) (commands []string) {
	for _, chain := range chains {
		have, exists := t[chain.name]
		if !exists {
			commands = append(commands, "-N "+chain.name)
		}
		if !chain.shared && !slices.Equal(have, chain.rules) {
			commands = append(commands, "-F "+chain.name)
			for _, rule := range chain.rules {
				commands = append(commands, "-A "+chain.name+" "+rule)
			}
		}
		if from := strings.Fields(chain.jump)[1]; !slices.ContainsFunc(t[from], jumpsTo(chain.name)) {
			commands = append(commands, chain.jump+" -j "+chain.name)
		}
	}
	return commands
}

// remove returns the commands that remove chains and the jumps to them.
func (t ipTable) remove(chains ...string) (commands []string) {
	for _, chain := range chains {
		if _, exists := t[chain]; !exists {
			continue
		}
		for from, rules := range t {
			for _, rule := range rules {
				if jumpsTo(chain)(rule) {
					commands = append(commands, "-D "+from+" "+rule)
				}
			}
		}
		commands = append(commands, "-F "+chain, "-X "+chain)
	}
	return commands
}

// RemovePluginNAT removes the NAT chain of a CNI plugin with ipMasq. The plugins
// do so only for addresses that they find on the interface.
func RemovePluginNAT(ctx context.Context, network, containerID string, known []netip.Prefix) error {
	chain := fmt.Sprintf("CNI-%x", sha512.Sum512([]byte(network+containerID)))[:28] // as the plugins name it
	for _, v := range families {
		nat, err := v.iptables().list(ctx, "nat")
		if err != nil {
			// A host need not have NAT for a family that the allocation does not use.
			if ctx.Err() == nil && (errors.Is(err, exec.ErrNotFound) || len(v.filter(known)) == 0) {
				continue
			}
			return err
		}
		if err := v.iptables().commit(ctx, "nat", nat.remove(chain)); err != nil {
			return err
		}
	}
	return nil
}

func run(ctx context.Context, input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, programLimit)
	defer cancel()
	var stderr strings.Builder
	cmd := new(cni.Exec).Command(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return string(output), nil
}
