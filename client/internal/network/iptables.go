package network

import (
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
)

func iptablesOf(address netip.Prefix) string {
	if address.Addr().Is4() {
		return "iptables"
	}
	return "ip6tables"
}

// iptablesFor names the programs for the families of addresses.
func iptablesFor(addresses []netip.Prefix) []string {
	var programs []string
	for _, address := range addresses {
		if program := iptablesOf(address); !slices.Contains(programs, program) {
			programs = append(programs, program)
		}
	}
	return programs
}

// rule is an iptables rule that allocations share.
type rule struct {
	program, table string
	add            string   // -A or -I
	spec           []string // the chain, the matches and the target
}

func (m *Manager) ensureRules(ctx context.Context, rules []rule) error {
	for _, r := range rules {
		apply := func(command string) error {
			_, err := run(ctx, "", r.program, slices.Concat([]string{"-w", "-t", r.table, command}, r.spec)...)
			return err
		}
		if apply("-C") == nil {
			continue
		}
		m.admitting.Lock()
		err := apply("-C")
		if err != nil {
			err = apply(r.add)
		}
		m.admitting.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// removeMasquerade removes the NAT chain of a plugin with ipMasq, and the jumps
// to it. The plugins do so only for addresses that they find on the interface.
func removeMasquerade(ctx context.Context, network, containerID string, known []netip.Prefix) error {
	chain := fmt.Sprintf("CNI-%x", sha512.Sum512([]byte(network+containerID)))[:28] // as the plugins name it
	for _, program := range []string{"iptables", "ip6tables"} {
		rules, err := run(ctx, "", program, "-w", "-t", "nat", "-S")
		if err != nil {
			// A host need not have NAT for a family that the allocation does not use.
			if ctx.Err() == nil && (errors.Is(err, exec.ErrNotFound) || !slices.Contains(iptablesFor(known), program)) {
				continue
			}
			return err
		}
		if script := removalScript(rules, chain); script != "" {
			if _, err := run(ctx, script, program+"-restore", "-w", "--noflush"); err != nil {
				return err
			}
		}
	}
	return nil
}

// removalScript returns iptables-restore's input for removing a chain from the
// listed nat table, or nothing if the chain is not there.
func removalScript(rules, chain string) string {
	lines := strings.Split(rules, "\n")
	if !slices.Contains(lines, "-N "+chain) {
		return ""
	}
	script := []string{"*nat"}
	for _, line := range lines {
		if rule, ok := strings.CutPrefix(line, "-A "); ok && strings.HasSuffix(rule, " -j "+chain) {
			script = append(script, "-D "+rule)
		}
	}
	return strings.Join(append(script, "-F "+chain, "-X "+chain, "COMMIT\n"), "\n")
}

func run(ctx context.Context, input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, pluginLimit)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return string(output), nil
}
