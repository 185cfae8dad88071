package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/vishvananda/netlink"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

const (
	// settleTime lets a script finish that removes something in order to replace it.
	settleTime = 250 * time.Millisecond
	// brokenPause is the time between looks at a broken network, whose cure may cause no event in its namespace.
	brokenPause = 500 * time.Millisecond
	// quietPause is about the time between looks inside a namespace that has had no event.
	// The kernel tells of lost events too, so these looks are only a safeguard.
	quietPause = 5 * time.Minute
	// maxRebuildPause bounds the backoff between rebuilds that fail.
	maxRebuildPause = 4 * time.Second
)

// watch keeps one allocation's networks as they were set up.
type watch struct {
	manager    *Manager
	attachment *Attachment // its own copy
	control    TaskControl
	interfaces []*watchedInterface
	changed    chan struct{}
	pause      time.Duration // between looks, on average
	log        hclog.Logger
}

// watchedInterface is what a watch knows of one network.
type watchedInterface struct {
	network   *Network
	name      string
	addresses []netip.Prefix
	baseline  baseline
	end       *hostEnd // nil if it has none on the host
	// undone has the times at which each damage was lately repaired.
	undone map[string][]time.Time

	// rebuildCause is set from when the network needs a rebuild until one succeeds.
	rebuildCause string
	rebuildError error
	rebuildPause time.Duration
	rebuildAt    time.Time
}

// Watch compares an attachment that is up with the kernel, repairs what it can, and reports each new
// Condition from another goroutine. Call it before tasks start, and call stop before anything else is
// done with the attachment. stop waits for a repair or a report that is under way.
func (m *Manager) Watch(a *Attachment, control TaskControl, report func(Condition)) (stop func()) {
	if a == nil || len(a.Networks) == 0 {
		return func() {}
	}
	m.adoptRebuilds(a)
	w := &watch{
		manager: m, attachment: a.clone(), control: control, changed: make(chan struct{}, 1),
		pause: quietPause, log: m.log.With("alloc_id", a.ContainerID),
	}
	var events *os.File
	err := inNamespace(a.NamespacePath, func() (err error) {
		events, err = subscribe(w.changed)
		return err
	})
	if err != nil {
		w.log.Warn("changes inside the network namespace will be noticed late", "error", err)
		w.pause = hostPause
	}
	for i := range w.attachment.Networks {
		watched := &watchedInterface{network: &w.attachment.Networks[i], undone: map[string][]time.Time{}}
		w.interfaces = append(w.interfaces, watched)
		w.begin(watched)
		if watched.network.usesDHCP() {
			w.pause = hostPause // No event tells of its daemon.
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		w.run(ctx, report)
	}()
	return func() {
		cancel()
		<-ended
		for _, watched := range w.interfaces {
			hostEnds.remove(watched.end)
		}
		if events != nil {
			events.Close()
		}
	}
}

// begin notes what a network should be like, once it has been set up or rebuilt.
func (w *watch) begin(watched *watchedInterface) {
	uplinked := watched.baseline.Uplinked // It outlasts a rebuild.
	status, err := watched.network.status(watched.network.Result)
	if err == nil {
		watched.name, watched.addresses = status.InterfaceName, status.Addresses
		watched.baseline, err = w.attachment.baselineOf(watched.network, watched.name)
	}
	if err != nil {
		w.log.Warn("cannot note a network's routes", "mode", watched.network.Mode, "error", err)
	}
	watched.rebuildCause = watched.baseline.RebuildCause
	watched.end = hostEndOf(watched.network, w.changed)
	if watched.end != nil {
		watched.end.findings.uplinked = uplinked || watched.baseline.Uplinked
	}
	hostEnds.add(watched.end, w.manager.log)
}

func (w *watch) run(ctx context.Context, report func(Condition)) {
	var last []NetworkCondition
	now := Condition{Networks: make([]NetworkCondition, len(w.interfaces))}
	for i, watched := range w.interfaces {
		now.Networks[i].Addresses = watched.addresses
	}
	tell := func() {
		if ctx.Err() == nil && (len(now.Repairs)+len(now.Notices) > 0 || !reflect.DeepEqual(now.Networks, last)) {
			last = slices.Clone(now.Networks)
			report(Condition{Networks: last, Repairs: now.Repairs, Notices: now.Notices})
		}
		now.Repairs, now.Notices = nil, nil
	}
	for pause := settleTime; awaitChange(ctx, w.changed, settleTime, pause); {
		pause = w.pause/2 + rand.N(w.pause)
		for i, watched := range w.interfaces {
			condition, repairs := w.look(ctx, watched)
			if cause := watched.rebuildCause; cause != "" {
				// The network is broken for as long as its plugins take, and they may hang.
				now.Networks[i].Problem = cmp.Or(now.Networks[i].Problem, cause)
				tell()
				condition.Problem = ""
				if err := w.tryRebuild(ctx, watched); err != nil {
					condition.Problem = err.Error()
				} else {
					repairs = append(repairs, "attached it again, since "+cause)
					notify.Send(w.changed)
				}
			}
			now.Networks[i] = condition
			for _, repair := range repairs {
				now.Repairs = append(now.Repairs, fmt.Sprintf("Network %s: %s", watched.network.Mode, repair))
			}
			if condition.Problem != "" {
				pause = brokenPause
			}
		}
		now.Repairs = append(now.Repairs, w.mendNames()...)
		now.Notices = w.tendServices()
		tell()
	}
}

// look repairs one network, or notes a cause for its rebuild. It returns what that leaves, and what was done.
func (w *watch) look(ctx context.Context, watched *watchedInterface) (NetworkCondition, []string) {
	condition := NetworkCondition{Addresses: watched.addresses}
	onHost := hostEnds.collect(watched.end)
	repairs, problem := onHost.repairs, onHost.problem
	if onHost.uplinked && !watched.baseline.Uplinked {
		watched.baseline.Uplinked = true
		w.saveBaseline(watched)
	}
	if watched.rebuildCause == "" && problem == nil {
		var inside inspection
		problem = inNamespace(w.attachment.NamespacePath, func() error { return w.inspect(watched, &inside) })
		repairs = append(repairs, inside.repairs...)
		if inside.addresses != nil {
			condition.Addresses = inside.addresses
		}
		if errors.Is(problem, netlink.ErrDumpInterrupted) {
			problem = nil // The change that interrupted it brings another look.
		}
		switch {
		case inside.elsewhere && w.isLost(watched):
			watched.rebuildCause = fmt.Sprintf("interface %s is gone", watched.name)
		case inside.rebuildCause != "":
			watched.rebuildCause = inside.rebuildCause
		case onHost.rebuildCause != "":
			watched.rebuildCause = onHost.rebuildCause
		case problem == nil && len(onHost.repairs) > 0:
			watched.rebuildCause = w.verify(ctx, watched)
		case problem == nil:
			repairs = append(repairs, w.followDHCP(ctx, watched)...)
		}
	}
	if problem != nil {
		condition.Problem = problem.Error()
	}
	return condition, repairs
}

// isLost tells an interface that is gone from one that a task has moved, or handed to a driver of its own.
func (w *watch) isLost(watched *watchedInterface) bool {
	switch {
	case watched.end != nil:
		return !linkExists(watched.end.veth)
	case !w.tasksManage(watched):
		return true
	case watched.baseline.Master == 0:
		return false
	}
	_, err := netlink.LinkByIndex(watched.baseline.Master)
	return isNoLink(err)
}

// verify follows a repair on the host, where the plugins may have had more than Berth knows of.
// It returns a cause for a rebuild, if there is one.
func (w *watch) verify(ctx context.Context, watched *watchedInterface) string {
	if err := forgetNeighbours(w.attachment.NamespacePath, watched.baseline.Index); err != nil {
		w.log.Debug("cannot forget the gateway's MAC address", "error", err)
	}
	if watched.network.Bridge != "" || w.tasksManage(watched) {
		return ""
	}
	check := func(c *chain) error { return c.check(ctx) }
	if err := w.manager.withChain(ctx, w.attachment, watched.network, check); err != nil && ctx.Err() == nil {
		return fmt.Sprintf("its CHECK failed: %v", err)
	}
	return ""
}

// awaitedBridge keeps the bridge plugin from making a bridge of the host's anew, without its uplink.
func awaitedBridge(watched *watchedInterface) error {
	end := hostEndOf(watched.network, nil)
	if end == nil || !end.joinsLAN(watched.baseline.Uplinked) || linkExists(end.bridge) {
		return nil
	}
	return fmt.Errorf("the host's bridge %s is gone", end.bridge)
}

// tryRebuild returns the error of the last attempt while it backs off.
func (w *watch) tryRebuild(ctx context.Context, watched *watchedInterface) error {
	if master := watched.network.master(); master != "" && !linkExists(master) {
		return fmt.Errorf("its master %s is gone", master)
	}
	if err := awaitedBridge(watched); err != nil {
		return err
	}
	if time.Now().Before(watched.rebuildAt) {
		return watched.rebuildError
	}
	hostEnds.remove(watched.end)
	watched.end = nil
	if watched.baseline.RebuildCause == "" {
		watched.baseline.RebuildCause = watched.rebuildCause
		w.saveBaseline(watched)
	}
	if err := w.manager.rebuild(ctx, w.attachment, watched.network); err != nil {
		watched.rebuildError = fmt.Errorf("%s, and it cannot be attached again: %w", watched.rebuildCause, err)
		watched.rebuildPause = retry.Double(watched.rebuildPause, brokenPause, maxRebuildPause)
		watched.rebuildAt = time.Now().Add(watched.rebuildPause)
		return watched.rebuildError
	}
	watched.baseline.RebuildCause, watched.rebuildPause = "", 0
	w.begin(watched)
	return nil
}

func (w *watch) saveBaseline(watched *watchedInterface) {
	if err := w.attachment.saveBaseline(watched.network, watched.baseline); err != nil {
		w.log.Warn("cannot save what is known of an interface", "mode", watched.network.Mode, "error", err)
	}
}

func (w *watch) tasksManage(watched *watchedInterface) bool {
	return w.control == TasksManage || watched.baseline.LeftToTasks
}

// Tasks that may manage an interface get it once they have undone this many repairs of one damage within undoWindow.
const (
	undoCount  = 2
	undoWindow = time.Minute
)

// tasksInsist reports whether a damage keeps coming back.
func (w *watch) tasksInsist(watched *watchedInterface, damage string) bool {
	if w.control != TasksMay {
		return false
	}
	recent := slices.DeleteFunc(watched.undone[damage], func(at time.Time) bool { return time.Since(at) > undoWindow })
	watched.undone[damage] = recent
	return len(recent) >= undoCount
}

func linkExists(name string) bool {
	_, err := netlink.LinkByName(name)
	return !isNoLink(err)
}

func isNoLink(err error) bool {
	_, absent := errors.AsType[netlink.LinkNotFoundError](err)
	return absent
}
