package network

import (
	"context"
	"sync"
)

// gateWidth bounds the concurrent runs of one plugin. More only queue up in the kernel.
const gateWidth = 8

// A gate orders the runs of plugins that share state on the host. The reference
// plugins make bridges and iptables chains by looking and then creating, which
// fails or doubles rules when two do it at once. So until a kind of ADD has
// succeeded, and again after it has failed, such runs go one at a time.
type gate struct {
	exclusive chan struct{}
	slots     chan struct{}
	// proven holds the kinds of ADD whose shared state exists.
	proven sync.Map
}

// gates has a gate for each piece of shared state, so that a plugin that hangs
// holds up only its own network.
type gates struct{ byName sync.Map }

func (g *gates) of(network, plugin string) *gate {
	name := network + "/" + plugin
	if plugin == "firewall" || plugin == "portmap" {
		name = plugin // All networks share their chains.
	}
	found, _ := g.byName.LoadOrStore(name, &gate{exclusive: make(chan struct{}, 1), slots: make(chan struct{}, gateWidth)})
	return found.(*gate)
}

// add runs an ADD of the given kind.
func (g *gate) add(ctx context.Context, kind string, run func() error) error {
	if !g.isProven(kind) {
		if err := acquire(ctx, g.exclusive); err != nil {
			return err
		}
		if g.isProven(kind) {
			<-g.exclusive
		} else {
			defer func() { <-g.exclusive }()
		}
	}
	return g.pass(ctx, func() error {
		err := run()
		if err == nil {
			g.proven.Store(kind, true)
		} else {
			g.proven.Delete(kind)
		}
		return err
	})
}

// alone calls run while no ADD that may have to make shared state does.
func (g *gate) alone(ctx context.Context, run func() error) error {
	if err := acquire(ctx, g.exclusive); err != nil {
		return err
	}
	defer func() { <-g.exclusive }()
	return run()
}

func (g *gate) isProven(kind string) bool {
	_, ok := g.proven.Load(kind)
	return ok
}

// pass calls run once a slot is free.
func (g *gate) pass(ctx context.Context, run func() error) error {
	if err := acquire(ctx, g.slots); err != nil {
		return err
	}
	defer func() { <-g.slots }()
	return run()
}

func acquire(ctx context.Context, slots chan<- struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
