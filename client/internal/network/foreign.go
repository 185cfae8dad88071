package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/alloc/nodefault"
	"github.com/berth-scheduler/berth/internal/resource/lan"
)

// foreignError says that other machines on a network's link use its reserved addresses.
type foreignError struct {
	mode    string
	holders []lan.Holder
}

func (e *foreignError) Error() string {
	facts := make([]string, len(e.holders))
	for i, holder := range e.holders {
		facts[i] = holder.String()
	}
	return fmt.Sprintf("on the link of network %s, %s: stop that machine, or take the address out of the pool or the file's range",
		e.mode, strings.Join(facts, ", and "))
}

// ForeignAddresses returns the addresses that made Up fail because other machines use them.
func ForeignAddresses(err error) (addresses []netip.Addr) {
	if foreign, found := errors.AsType[*foreignError](err); found {
		for _, holder := range foreign.holders {
			addresses = append(addresses, holder.Address)
		}
	}
	return addresses
}

// refuseForeign fails if another machine answers for a reserved address. A probe that
// cannot be made is no reason to fail: the plugins say what is wrong with the link.
func (m *Manager) refuseForeign(ctx context.Context, a *Attachment) error {
	for i := range a.Networks {
		network := &a.Networks[i]
		holders, err := network.foreignHolders(ctx)
		if len(holders) > 0 {
			return nodefault.Mark(&foreignError{network.Mode, holders})
		}
		if err != nil && ctx.Err() == nil {
			m.log.Warn("cannot ask whether another machine uses the address", "alloc_id", a.ContainerID, "mode", network.Mode, "error", err)
		}
	}
	return nil
}

func (n *Network) foreignHolders(ctx context.Context) ([]lan.Holder, error) {
	var addresses []netip.Addr
	for _, claim := range n.Claims {
		if !claim.Local {
			addresses = append(addresses, claim.Address.Addr())
		}
	}
	if len(addresses) == 0 || n.ENI != nil {
		return nil, nil
	}
	definition, err := n.definition()
	if err != nil {
		return nil, err
	}
	parent, known := definition.Parent()
	if !known {
		return nil, nil
	}
	link, err := lan.Find(parent)
	if err != nil {
		return nil, err
	}
	return link.Probe(ctx, addresses)
}
