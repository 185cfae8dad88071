package network

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/berth-scheduler/berth/client/internal/alloc/nodefault"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// attachError is a failure of a network's plugins or rules. It does not say whose fault that is.
type attachError struct {
	network *Network
	err     error
}

func (e *attachError) Error() string { return e.err.Error() }
func (e *attachError) Unwrap() error { return e.err }

// diagnose follows a set-up that failed with err, and finds out who is to blame by setting the
// network up for a stand-in, without the job's arguments. If that fails too, it closes the network
// and marks err as the node's fault. If that works, the allocation gets one last try.
func (m *Manager) diagnose(ctx context.Context, a *Attachment, err error) ([]structs.AllocNetwork, error) {
	failure, known := errors.AsType[*attachError](err)
	switch {
	case errors.Is(ctx.Err(), context.Canceled), nodefault.Is(err):
		return nil, err
	case ctx.Err() != nil && slices.ContainsFunc(a.Networks, func(n Network) bool { return m.closedNetworks.has(n.Mode) }):
		return nil, nodefault.Mark(err) // It queued behind a plugin that hangs.
	case !known, failure.concernsClaim():
		return nil, err
	case failure.concernsArgs():
		return nil, blameJob(err, "the plugin objects to its arguments")
	}
	network := failure.network
	if network.stacksOnEarlier() {
		return nil, blameJob(err, "the network's master is one of the group's own interfaces")
	}
	if m.closedNetworks.has(network.Mode) || network.hung && !network.hasJobArgs() {
		return nil, m.blameNode(failure, err)
	}
	// The stand-in borrows the allocation's addresses and ports.
	undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoLimit)
	defer cancel()
	if m.tearDown(undo, a) != nil {
		return nil, m.blameNode(failure, err)
	}
	errTrial := m.try(ctx, *network)
	control, failedToo := errors.AsType[*attachError](errTrial)
	switch {
	case m.closedNetworks.has(network.Mode):
		return nil, nodefault.Mark(err)
	case failedToo && (!network.hasJobArgs() || sameCause(failure.Error(), control.Error())):
		return nil, m.blameNode(failure, err)
	case errTrial != nil: // The network may need arguments, and these may be wrong.
		return nil, err
	}
	if !network.hung {
		a.lastTry = true
		defer func() { a.lastTry = false }()
		if statuses, errLast := m.setUp(ctx, a); errLast == nil {
			return statuses, nil
		}
	}
	return nil, blameJob(err, "the network works on this node without the job's settings")
}

func (m *Manager) blameNode(failure *attachError, err error) error {
	m.closedNetworks.close(*failure.network, failure.Error(), m.currentConfig(failure.network.Mode))
	return nodefault.Mark(err)
}

func blameJob(err error, evidence string) error {
	return fmt.Errorf("%w; the fault is the job's, since %s: check the group's network blocks and their cni args",
		err, evidence)
}

// hostStep matches the steps that quote an address when they fail, whichever it is.
var hostStep = regexp.MustCompile(`ip6?tables|\bnft\b|failed to add (IP addr|route|rule)`)

// concernsClaim reports whether the plugin refused one address, which says nothing of the others.
// An address that the servers chose from the node's own file is the node's responsibility.
func (e *attachError) concernsClaim() bool {
	return !hostStep.MatchString(e.Error()) && slices.ContainsFunc(e.network.Claims, func(claim structs.AllocatedAddress) bool {
		named := regexp.MustCompile(`\b` + regexp.QuoteMeta(claim.Address.Addr().String()) + `\b`)
		return (claim.Pool != "" || e.network.hasJobArgs()) && named.MatchString(e.Error())
	})
}

var mentionsArgs = regexp.MustCompile(`(?i)\b(CNI_)?args?\b`)

// concernsArgs reports whether arguments are wrong or missing. A stand-in has none, and so would prove nothing.
func (e *attachError) concernsArgs() bool {
	refusal, ok := errors.AsType[*types.Error](e.err)
	if !ok {
		return false
	}
	if refusal.Code == types.ErrInvalidEnvironmentVariables || mentionsArgs.MatchString(refusal.Msg) {
		return true
	}
	// The static plugin without addresses of its own takes them from the IP argument.
	definition, err := e.network.definition()
	return err == nil && slices.Contains(definition.Programs(), "static") && strings.Contains(refusal.Msg, "missing IP config")
}

// stacksOnEarlier reports whether the network builds on the group's earlier ones, which a stand-in lacks.
func (n *Network) stacksOnEarlier() bool {
	definition, err := n.definition()
	if err != nil {
		return false
	}
	parent, _ := definition.Parent()
	return parent.InContainer
}

var builtInArg = regexp.MustCompile(`^(IgnoreUnknown|NOMAD_(REGION|NAMESPACE|JOB_ID|GROUP_NAME|ALLOC_ID))$`)

func (n *Network) hasJobArgs() bool {
	return slices.ContainsFunc(n.Args, func(arg [2]string) bool { return !builtInArg.MatchString(arg[0]) })
}

// incidental matches what differs between two runs that fail alike: IDs, addresses and generated names.
var incidental = regexp.MustCompile(`\S*(\d|veth)\S*`)

func sameCause(a, b string) bool {
	return incidental.ReplaceAllString(a, "") == incidental.ReplaceAllString(b, "")
}

// failure returns err, which may be nil, as the network's.
func (c *chain) failure(err error) error {
	if err == nil {
		return nil
	}
	return &attachError{c.network, err}
}

// namespaceError counts against the first network, since no network works on a node that can make no namespace.
func (a *Attachment) namespaceError(err error) error {
	if len(a.Networks) == 0 || a.Networks[0].ENI != nil {
		return err
	}
	return &attachError{&a.Networks[0], err}
}
