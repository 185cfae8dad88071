package network

import (
	"context"
	"os"
	"sync"

	"github.com/hashicorp/go-hclog"
)

// firewall keeps the bridge's rules of one family. Every run of iptables reads
// whole tables, so the changes that arrive during one write share the next.
type firewall struct {
	program iptables
	// plugin is the gate of the firewall plugin, which makes one of the same chains.
	plugin *gate
	log    hclog.Logger
	turn   chan struct{}

	mu      sync.Mutex
	waiting []*ruleChange
}

// ruleChange replaces the mapped ports of one allocation.
type ruleChange struct {
	allocID string
	lock    *os.File
	// shared is mended first, unless it is nil.
	shared *bridgeRules
	// rules are the commands that map the ports.
	rules []string
	ports []PortMapping

	outcome chan error
}

func newFirewall(program iptables, gates *gates, log hclog.Logger) *firewall {
	return &firewall{program: program, plugin: gates.of("", "firewall"), log: log, turn: make(chan struct{}, 1)}
}

// apply returns once the change is made or has failed. Like a plugin, it finishes even if ctx ends.
func (f *firewall) apply(ctx context.Context, change *ruleChange) error {
	change.outcome = make(chan error, 1)
	f.mu.Lock()
	f.waiting = append(f.waiting, change)
	f.mu.Unlock()
	select {
	case err := <-change.outcome:
		return err
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	}
	if len(change.outcome) == 0 {
		f.mu.Lock()
		batch := f.waiting
		f.waiting = nil
		f.mu.Unlock()
		err := f.write(context.WithoutCancel(ctx), batch)
		for _, written := range batch {
			written.outcome <- err
		}
	}
	return <-change.outcome
}

func (f *firewall) write(ctx context.Context, batch []*ruleChange) error {
	var (
		shared   *bridgeRules
		locks    []*os.File
		rules    []string
		ports    []PortMapping
		allocIDs = map[string]bool{}
	)
	for _, change := range batch {
		allocIDs[change.allocID] = true
		locks, rules, ports = append(locks, change.lock), append(rules, change.rules...), append(ports, change.ports...)
		if change.shared != nil {
			shared = change.shared
		}
	}
	nat, err := f.program.list(ctx, "nat")
	if err != nil {
		return err
	}
	commands := nat.unmap(allocIDs)
	if shared != nil {
		if err := f.mendFilter(ctx, shared.filter); err != nil {
			return err
		}
		commands = append(commands, nat.mend(shared.nat)...)
	}
	if err := f.program.commit(ctx, "nat", append(commands, rules...), locks...); err != nil {
		return err
	}
	if err := forgetFlows(ports); err != nil {
		f.log.Warn("cannot forget the UDP flows to newly mapped ports; their senders go unheard until they pause", "error", err)
	}
	return nil
}

func (f *firewall) mendFilter(ctx context.Context, chains []ruleChain) error {
	filter, err := f.program.list(ctx, "filter")
	if err != nil || len(filter.mend(chains)) == 0 {
		return err
	}
	return f.plugin.alone(ctx, func() error {
		filter, err := f.program.list(ctx, "filter")
		if err != nil {
			return err
		}
		return f.program.commit(ctx, "filter", filter.mend(chains))
	})
}
