package runner

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/client/internal/network"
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
	stop        func() // nil while nothing watches
	conditions  []network.NetworkCondition
	moveError   string
	moveAt      time.Time
	brokenSince time.Time
}

// tendNetwork keeps the networks watched and the ports mapped, and gives up on what stays broken.
func (r *Runner) tendNetwork(ctx context.Context, now time.Time) {
	if !r.Ready || r.Attachment == nil {
		return
	}
	if !r.Attachment.Maps(r.Alloc) && !now.Before(r.watch.moveAt) {
		r.movePorts(ctx)
	}
	if r.watch.stop == nil {
		r.watchNetwork(ctx)
	}
	if problem := r.networkProblem(); problem != "" && !now.Before(r.watch.brokenSince.Add(networkGrace)) {
		r.failForNode(fmt.Sprintf("Broken for %v: %s", networkGrace, problem))
	}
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

// rebindPorts restarts the tasks behind a socket on an address that their port has left, since
// no socket can follow. Such are those of tasks in host mode, and of ports that Docker publishes.
func (r *Runner) rebindPorts(before []structs.AllocatedPort) {
	if r.Attachment != nil || len(before) != len(r.Alloc.Ports) {
		return
	}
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
	if !slices.EqualFunc(networks, r.currentNetworks(), sameCondition) {
		r.unreported = true
	}
	switch problem := r.networkProblem(); {
	case problem != "" && before == "":
		r.watch.brokenSince = time.Now()
		r.log.Warn("the allocation's network is broken", "error", problem)
		r.emitToLiving(event(eventNetwork, fmt.Sprintf("Broken, and to be replaced in %v unless that ends: %s", networkGrace, problem)))
	case problem == "" && before != "":
		r.watch.brokenSince = time.Time{}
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
		problem := r.watch.moveError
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
	return ""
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
		if task.Driver == "raw_exec" {
			control = network.TasksMay
		}
	}
	return control
}

func allowsNetworkAdmin(capability any) bool {
	name := strings.TrimPrefix(strings.ToLower(fmt.Sprint(capability)), "cap_")
	return name == "net_admin" || name == "all"
}
