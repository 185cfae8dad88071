package runner

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// networkGrace is how long a network may stay broken before its allocation is replaced.
	// It outlasts a link that renegotiates, and a master that is made anew.
	networkGrace = 20 * time.Second
	// movePause is the time between attempts at moving the ports.
	movePause = time.Second

	eventNetwork = "Network"
)

// networkWatch is what this agent knows of the networks since their set-up.
type networkWatch struct {
	stop       func() // nil while nothing watches
	conditions []network.NetworkCondition
	moveError  string
	moveAt     time.Time
	// lostPort says which port cannot be reached at its address, if one cannot.
	lostPort string
	// giveUpAt is set once the servers know of a problem. A node that is cut off
	// keeps its tasks, since ending them there would bring no replacement.
	giveUpAt time.Time
	// wasCutOff is set if the host had no carrier at all when giveUpAt last came.
	wasCutOff bool
}

// ReviewPorts tells the runner that the node's addresses may have changed.
func (r *Runner) ReviewPorts() { r.wake() }

// Delivered tells the runner that a report has reached the servers.
func (r *Runner) Delivered() {
	if r.Status().NetworkProblem != "" {
		r.order(func(o *orders) { o.problemKnown = true })
	}
}

// startGrace follows Delivered.
func (r *Runner) startGrace(now time.Time) {
	if r.watch.giveUpAt.IsZero() && r.networkProblem() != "" {
		r.watch.giveUpAt = now.Add(networkGrace)
	}
}

// tendNetwork keeps the networks watched and the ports mapped, and gives up on what stays broken.
func (r *Runner) tendNetwork(ctx context.Context, now time.Time) {
	if !r.Ready {
		return
	}
	if r.Attachment != nil && !r.Attachment.Maps(r.Alloc) && !now.Before(r.watch.moveAt) {
		r.movePorts(ctx)
	}
	if r.Attachment != nil && r.watch.stop == nil {
		r.watchNetwork(ctx)
	}
	if lost := r.findLostPort(); lost != r.watch.lostPort {
		r.changeWatch(func() { r.watch.lostPort = lost })
	}
	if r.watch.giveUpAt.IsZero() || now.Before(r.watch.giveUpAt) {
		return
	}
	// A host that is cut off is heard only by a server of its own, which has no other node to use.
	// Once it is back, the problem has another grace in which to end.
	if cutOff := r.host.Network.Unplugged(); cutOff || r.watch.wasCutOff {
		r.watch.giveUpAt, r.watch.wasCutOff = now.Add(networkGrace), cutOff
		return
	}
	r.failForNode(fmt.Sprintf("Broken for %v: %s", networkGrace, r.networkProblem()))
}

// findLostPort asks the kernel too, since an address that the node's config no longer offers still works.
func (r *Runner) findLostPort() string {
	usable := func(address netip.Addr) bool {
		return interfaceWith(r.host.Node(), address) != nil || network.HostHas(address)
	}
	for _, port := range r.Alloc.Ports {
		if len(port.HostIPs) == 0 {
			continue
		}
		if device := interfaceWith(r.host.Node(), port.HostIPs[0]); device != nil && device.NoCarrier {
			return fmt.Sprintf("port %q is on the host's interface %s, which has no carrier", port.Label, device.Device)
		}
		if !slices.ContainsFunc(port.HostIPs, usable) {
			return fmt.Sprintf("port %q is on the address %s, which the node has lost", port.Label, port.HostIPs[0])
		}
	}
	return ""
}

// interfaceWith returns the interface on which the node offers an address, or nil.
func interfaceWith(node *structs.Node, address netip.Addr) *structs.HostInterface {
	for i, device := range node.NodeResources.NodeNetworks {
		if slices.ContainsFunc(device.Addresses, func(a structs.HostAddress) bool { return a.Address == address }) {
			return &node.NodeResources.NodeNetworks[i]
		}
	}
	return nil
}

func (r *Runner) watchNetwork(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	stop := r.host.Network.Watch(r.Attachment, controlOf(r.Alloc.Group()), func(condition network.Condition) {
		// Once the loop has ended, no condition matters.
		_ = r.inLoop(ctx, func() { r.noteCondition(condition) })
	})
	r.watch.stop = func() {
		cancel()
		stop()
	}
}

func (r *Runner) stopWatchingNetwork() {
	if r.watch.stop != nil {
		r.watch.stop()
		r.watch.stop = nil
	}
}

func (r *Runner) noteCondition(condition network.Condition) {
	for _, repair := range condition.Repairs {
		r.log.Info("changed the allocation's network", "change", repair)
		r.emitToLiving(event(eventNetwork, repair))
	}
	for _, notice := range condition.Notices {
		r.log.Warn("the allocation cannot reach an upstream", "cause", notice)
		r.emitToLiving(event(eventNetwork, notice))
	}
	r.changeWatch(func() { r.watch.conditions = condition.Networks })
}

func (r *Runner) movePorts(ctx context.Context) {
	r.stopWatchingNetwork()
	err := r.attempt(ctx, func(r *Runner, ctx context.Context) error {
		return r.host.Network.MovePorts(ctx, r.Attachment, r.Alloc)
	})
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		r.watch.moveAt = time.Now().Add(movePause)
		r.changeWatch(func() { r.watch.moveError = "its ports cannot follow the node's address: " + err.Error() })
		return
	}
	r.changeWatch(func() { r.watch.moveError = "" })
	r.emitToLiving(event(eventNetwork, "Moved the ports to the node's new address"))
}

// rebindPorts has the tasks follow ports that have moved to another address.
func (r *Runner) rebindPorts(before []structs.AllocatedPort) {
	sameAddresses := func(a, b structs.AllocatedPort) bool { return slices.Equal(a.HostIPs, b.HostIPs) }
	if len(before) != len(r.Alloc.Ports) || slices.EqualFunc(before, r.Alloc.Ports, sameAddresses) {
		return
	}
	if r.Attachment == nil {
		r.restartListeners(before)
	}
	for _, spec := range r.Alloc.Group().Tasks {
		r.renewAddressVariables(spec, r.Tasks[spec.Name], before)
	}
}

// renewAddressVariables restarts a task whose settings name a variable that has changed with the ports,
// since no process's environment can follow. Its templates are rendered again, and their change_mode applies.
func (r *Runner) renewAddressVariables(spec *structs.Task, t *task, before []structs.AllocatedPort) {
	if t.Fetched >= downloads(spec) {
		t.haltFiles() // The loop starts another renderer.
	}
	was := r.input(spec)
	was.Alloc = new(*was.Alloc)
	was.Alloc.Ports = before
	old, current := r.host.environment(was).Own, r.environment(spec).Own
	// A label's dashes are kept in references and in some of the variables, and are underscores in others.
	plain := strings.NewReplacer("-", "_").Replace
	settings := plain(fmt.Sprint(spec.Config, spec.Env, spec.Meta))
	for _, name := range slices.Sorted(maps.Keys(current)) {
		if current[name] == old[name] || !strings.Contains(settings, plain(name)) {
			continue
		}
		reason := name + " has changed with the node's address"
		if t.attended && t.State != structs.TaskStateRunning {
			t.outdated = reason
		}
		r.orderRestart(spec, t, reason, false)
		return
	}
}

// restartListeners restarts the tasks behind a socket on an address that their port has left, since
// no socket can follow. Such are those of tasks in host mode, and of ports that Docker publishes.
func (r *Runner) restartListeners(before []structs.AllocatedPort) {
	for i, port := range r.Alloc.Ports {
		stranded := slices.ContainsFunc(before[i].HostIPs, func(old netip.Addr) bool {
			return !slices.Contains(port.HostIPs, old) && network.ListensOn(netip.AddrPortFrom(old, uint16(port.Value)))
		})
		for _, spec := range r.Alloc.Group().Tasks {
			if stranded && (port.Task == "" || port.Task == spec.Name) {
				reason := fmt.Sprintf("Port %q has moved to the node's new address %s", port.Label, port.HostIPs[0])
				r.orderRestart(spec, r.Tasks[spec.Name], reason, false)
			}
		}
	}
}

// changeWatch makes a change to the watch, and tells of what that changes for the allocation.
func (r *Runner) changeWatch(change func()) {
	networks, before := r.currentNetworks(), r.networkProblem()
	change()
	problem := r.networkProblem()
	if problem != before || !slices.EqualFunc(networks, r.currentNetworks(), sameCondition) {
		r.unreported = true
	}
	switch {
	case problem != "" && before == "":
		r.log.Warn("the allocation's network is broken", "error", problem)
		r.emitToLiving(event(eventNetwork, fmt.Sprintf("Broken, and to be replaced in %v unless that ends: %s", networkGrace, problem)))
	case problem == "" && before != "":
		r.watch.giveUpAt, r.watch.wasCutOff = time.Time{}, false
		r.emitToLiving(event(eventNetwork, "The network works again"))
	}
}

func sameCondition(a, b structs.AllocNetwork) bool {
	return a.Problem == b.Problem && slices.Equal(a.Addresses, b.Addresses)
}

// currentNetworks returns the networks as they are now. The record keeps them as
// they were set up, since a task's environment must not depend on when it starts.
func (r *Runner) currentNetworks() []structs.AllocNetwork {
	if !r.Ready {
		return r.Networks
	}
	networks := slices.Clone(r.Networks)
	for i := range networks {
		problem := cmp.Or(r.watch.lostPort, r.watch.moveError)
		if i < len(r.watch.conditions) {
			networks[i].Addresses = r.watch.conditions[i].Addresses
			problem = cmp.Or(r.watch.conditions[i].Problem, problem)
		}
		networks[i].Problem = clip(problem)
	}
	return networks
}

func (r *Runner) networkProblem() string {
	for _, network := range r.currentNetworks() {
		if network.Problem != "" {
			return fmt.Sprintf("network %s: %s", network.Mode, network.Problem)
		}
	}
	return r.watch.lostPort // An allocation in host mode lists no network.
}

// controlOf tells from the tasks' drivers and privileges whether they can change their interfaces.
func controlOf(group *structs.TaskGroup) network.TaskControl {
	control := network.TasksCannot
	for _, task := range group.Tasks {
		privileged, _ := task.Config["privileged"].(bool)
		added, _ := task.Config["cap_add"].([]any)
		if privileged || slices.ContainsFunc(added, allowsNetworkAdmin) {
			return network.TasksManage
		}
		if !drivers.Lookup(task.Driver).Isolated {
			control = network.TasksMay
		}
	}
	return control
}

func allowsNetworkAdmin(capability any) bool {
	name := strings.TrimPrefix(strings.ToLower(fmt.Sprint(capability)), "cap_")
	return name == "net_admin" || name == "all"
}
