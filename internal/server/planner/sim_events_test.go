package planner

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/controller/volume"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// weather is what sets one history apart. Each leaves some kinds of event and fault
// out, so that the others meet more often, and get further, than in an even mix.
type weather struct {
	// The longest that these take.
	commitTime, messageTime, callTime, lag, pause time.Duration
	// Chances in a hundred: for each commit, write, message and call.
	elections, lostWrites, badMessages, badCalls int

	jobs, modes, volumes []string
	events               []func(*simulation)
}

const sharedVolume = "volume=shared,multi-node-multi-writer"

// happenings are the kinds of event, with their weights.
var happenings = []struct {
	weight int
	happen func(*simulation)
}{
	{2, (*simulation).stopJob}, {2, (*simulation).scaleJob}, {2, (*simulation).steerDeployment}, {2, (*simulation).endAlloc},
	{2, (*simulation).drain}, {1, (*simulation).closeNode}, {2, (*simulation).editPool}, {1, (*simulation).setPreemption},
	{2, (*simulation).refitNode}, {2, (*simulation).cutNodeOff}, {1, (*simulation).killNode}, {1, (*simulation).purgeNode},
	{2, (*simulation).changeServers}, {1, (*simulation).collect}, {2, (*simulation).meddle}, {1, (*simulation).changeVolume},
	{4, (*simulation).sicken}, {4, (*simulation).breakNetwork},
}

func someOf[T any](random *rand.Rand, all ...T) []T {
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:1+random.IntN(len(all))]
}

func weatherOf(random *rand.Rand) weather {
	w := weather{
		commitTime: pick(random, 20*time.Millisecond, 300*time.Millisecond, 2*time.Second), messageTime: pick(random, 50*time.Millisecond, 4*time.Second),
		callTime: pick(random, 100*time.Millisecond, 4*time.Second), lag: pick(random, 0, time.Second, 8*time.Second),
		pause:     pick(random, 5*time.Second, 30*time.Second, 2*time.Minute),
		elections: pick(random, 0, 1, 4), lostWrites: pick(random, 0, 0, 5), badMessages: pick(random, 0, 3, 12), badCalls: pick(random, 0, 8, 25),

		jobs:    someOf(random, "service", "service", "service2", "service2", "batch", "system", "sysbatch"),
		modes:   someOf(random, "mode=host", "mode=cni/x", "mode=cni/p", "mode=eni", "mode=eni", "mode=cni/s", "mode=cni/l"),
		volumes: someOf(random, "cpu=100", "cpu=100", "volume=d", sharedVolume, "volume=d[]"),
	}
	for _, kind := range happenings {
		if random.IntN(2) == 0 {
			w.events = append(w.events, slices.Repeat([]func(*simulation){kind.happen}, kind.weight)...)
		}
	}
	w.events = append(w.events, slices.Repeat([]func(*simulation){(*simulation).runJob}, 1+len(w.events)/3)...)
	return w
}

// strikes decides on a fault.
func (s *simulation) strikes(percent int) bool { return s.stormy && s.chance(percent) }

// operate sends one of a script's actions as an operator would. The state machine may refuse it.
func (s *simulation) operate(words ...string) {
	s.note("operator:", words)
	s.submit(s.commandFor(words), func(*state.Result) {})
}

func (s *simulation) someJob() string { return pick(s.random, s.weather.jobs...) }

func (s *simulation) someMachine() *machine { return pick(s.random, s.machines...) }

func (s *simulation) runJob() {
	job := s.someJob()
	settings := s.specs[job]
	if settings != nil && s.chance(50) { // a new version of the same, which is what rolls out furthest
		settings = append(slices.Clip(settings), pick(s.random, "env=1", "env=2", "env=3", "env=bad", "env=slow", "priority=60", "memory=200"))
		if s.chance(10) && s.mayAskForNewKinds() {
			settings = append(settings, pick(s.random, "cores=1", "cores=2", "cpu=100"))
		}
		if s.chance(30) && strings.HasPrefix(job, "service") && !slices.Contains(settings, "address=10.0.0.2") {
			settings = append(settings, fmt.Sprint("count=", 1+s.random.IntN(4)))
		}
	} else if settings = s.randomGroup(strings.TrimSuffix(job, "2")); job == "service2" && s.chance(30) {
		settings = slices.Concat(settings, []string{"group=h"}, s.randomGroup(structs.JobTypeService))
	}
	s.specs[job] = settings
	s.operate(append([]string{"run", job}, settings...)...)
}

// mayAskForNewKinds stands for the leader's refusal of such a job at the first level.
func (s *simulation) mayAskForNewKinds() bool { return s.store.Snapshot().Level() > feature.First }

func (s *simulation) randomGroup(kind string) []string {
	random := s.random
	mode, volume := pick(random, s.weather.modes...), pick(random, s.weather.volumes...)
	if volume == "volume=d[]" && kind != structs.JobTypeService {
		volume = "volume=d"
	}
	settings := []string{
		"type=" + kind, mode, volume, pick(random, "memory=100", "memory=200", "memory=300"), pick(random, "priority=20", "priority=50", "priority=80"),
		pick(random, "static=80", "static=20001", "dynamic", "cpu=100", "cpu=100"), pick(random, "env=1", "env=2", "env=2", "env=bad"),
		pick(random, "cpu=100", "cpu=100", "cpu=100", "disconnect=60", "disconnect=60,true,keep_replacement", "disconnect=0,false", "stop-on-client=10"),
		pick(random, "cpu=100", "cpu=100", "constraint=${meta.rack},=,1"),
	}
	keeps := false
	if kind == structs.JobTypeService || kind == structs.JobTypeSystem {
		settings = append(settings, "service")
	}
	if kind == structs.JobTypeService || kind == structs.JobTypeBatch {
		settings = append(settings, fmt.Sprint("count=", random.IntN(5)), pick(random, "reschedule=0,constant", "reschedule=1,constant", "no-reschedule"),
			pick(random, "cpu=100", "spread=${meta.rack}", "constraint=,distinct_hosts,", "constraint=${meta.rack},distinct_property,2"))
		keeps = (mode == "mode=cni/p" || mode == "mode=eni") && s.chance(40)
		if keeps && mode == "mode=cni/p" && s.chance(50) {
			settings = append(settings, "address=10.0.0.2", "count=1")
		} else if keeps {
			settings = append(settings, "sticky=true")
		}
	}
	if s.chance(25) && s.mayAskForNewKinds() {
		settings = append(settings, pick(random, "cores=1", "cores=1", "cores=2"))
	}
	if mode != "mode=host" && s.chance(20) && s.mayAskForNewKinds() {
		settings = append(settings, pick(random, "bandwidth=40Mbit", "bandwidth=20Mbit,60Mbit"))
	}
	switch {
	case kind == structs.JobTypeService && !keeps && volume != "volume=d[]" && s.chance(50):
		settings = append(settings, pick(random, "update=1,1", "update=1,2,promote"))
	case kind == structs.JobTypeService:
		settings = append(settings, pick(random, "update=0", "update=1", "update=2,0,revert"))
	case kind == structs.JobTypeSystem:
		settings = append(settings, pick(random, "update=0", "update=1,0,revert"))
	}
	return settings
}

func (s *simulation) stopJob() { s.operate(pick(s.random, "stop", "purge"), s.someJob()) }
func (s *simulation) scaleJob() {
	s.operate("scale", s.someJob(), pick(s.random, "0", "1", "2", "3", "4"))
}

func (s *simulation) steerDeployment() {
	s.operate(pick(s.random, "promote", "promote", "promote", "pause", "resume", "fail", "revert"), s.someJob(), "1")
}

func (s *simulation) endAlloc() {
	m := s.someMachine()
	tasks := slices.DeleteFunc(slices.Clone(m.tasks), func(t *task) bool { return t.stopping })
	if len(tasks) == 0 || m.dead {
		return
	}
	if t := pick(s.random, tasks...); s.chance(30) {
		s.submit(&state.StopAlloc{ID: t.alloc.ID}, func(*state.Result) {})
	} else {
		m.end(t, pick(s.random, structs.AllocClientFailed, structs.AllocClientFailed, structs.AllocClientComplete))
	}
}

// sicken has a task fail its checks, or restart, for a while.
func (s *simulation) sicken() {
	m := s.someMachine()
	tasks := slices.DeleteFunc(slices.Clone(m.tasks), func(t *task) bool { return t.stopping })
	if len(tasks) == 0 || m.dead {
		return
	}
	t := pick(s.random, tasks...)
	become := func(critical, restarting bool) {
		s.note(t.alloc.ID, "is critical:", critical, "restarting:", restarting)
		t.critical, t.restarting, t.unreported = critical, restarting, true
		m.speakUp()
	}
	restarts := s.chance(30)
	become(!restarts, restarts)
	s.after(30*time.Second+s.upTo(10*time.Minute), func() { become(false, false) })
}

func (s *simulation) drain() {
	name := s.someMachine().name
	s.operate("drain", name, pick(s.random, "20", "120"))
	if s.chance(70) {
		s.within(3*time.Minute, func() { s.operate("undrain", name) })
	}
}

func (s *simulation) closeNode() {
	m, byManagement := s.someMachine(), s.chance(50)
	set := func(open bool) {
		if byManagement {
			s.submit(&state.ManageNode{NodeID: m.id, Managed: open}, func(*state.Result) {})
		} else {
			s.operate(map[bool]string{true: structs.NodeEligible, false: structs.NodeIneligible}[open], m.name)
		}
	}
	set(false)
	s.within(3*time.Minute, func() { set(true) })
}

func (s *simulation) editPool() {
	s.operate(strings.Fields(pick(s.random,
		"pool one cni/p 10.0.0.1-10.0.0.3 delay=10", "pool one cni/p 10.0.0.2-10.0.0.6", "pool two cni/p 10.0.0.6-10.0.0.7 zone=east",
		"pool six cni/p fd00::1-fd00::4", "pool nics eni 10.1.0.1-10.1.0.2 delay=20", "delete-pool "+pick(s.random, "one", "two", "six")))...)
}

func (s *simulation) setPreemption() { s.operate("preempt", pick(s.random, "on", "on", "off")) }

func (s *simulation) refitNode() { s.someMachine().refit() }

func (s *simulation) cutNodeOff() {
	m := s.someMachine()
	if !m.reachable() {
		return
	}
	s.note("node", m.name, "is cut off")
	s.rewire(func() { m.cut = true })
	m.fallSilent()
	s.after(10*time.Second+s.upTo(5*time.Minute), func() {
		s.note("node", m.name, "is back")
		s.rewire(func() { m.cut = false })
		m.listen()
		m.speakUp()
	})
}

// killNode replaces a machine. Only in the cloud does that detach anything.
func (s *simulation) killNode() {
	m := s.someMachine()
	if m.dead || len(s.machines) > 6 {
		return
	}
	s.note("node", m.name, "dies")
	s.rewire(func() { m.dead = true })
	m.fallSilent()
	if m.inCloud() {
		s.cloud.terminate(m)
		for _, disk := range s.storage.attachedTo(m) {
			s.storage.detach(disk, m.name)
		}
	}
	s.launch(m.zone, m.way)
}

func (s *simulation) purgeNode() { s.operate("purge-node", s.someMachine().name) }

func (s *simulation) changeServers() {
	switch s.random.IntN(5) {
	case 0:
		s.restartDuties(func() {})
	case 1:
		s.restartDuties(func() {
			s.restores++
			s.store = s.copyOf(s.store)
			s.commit(s.encode(&state.MarkRestored{Time: s.now.UnixNano(), ClusterID: clusterID}))
		})
	case 2:
		s.replica = s.copyOf(s.store)
	default:
		s.changeLeader()
	}
}

func (s *simulation) collect() {
	s.leader.collectGarbage(pick(s.random, state.Retention{}, state.Retention{Jobs: time.Minute, Evals: time.Minute, BatchEvals: time.Minute, Nodes: time.Minute}))
}

// meddle is what the providers, and their other users, do for a while behind Berth's back.
func (s *simulation) meddle() {
	m, lasts := s.someMachine(), time.Second+s.upTo(4*time.Minute)
	switch roll := s.random.IntN(6); roll {
	case 0:
		s.note("the cloud throttles for", lasts)
		s.throttledUntil = s.now.Add(lasts)
	case 1:
		s.note("the cloud forgets its tokens")
		clear(s.cloud.created)
		clear(s.cloud.associations)
	case 2:
		s.note("node", m.name, "takes fewer disks for", lasts)
		s.storage.shortfall[m] = 2
		s.after(lasts, func() { delete(s.storage.shortfall, m) })
	case 3:
		if n := s.cloud.first(func(n *nic) bool { return n.Idle && n.Owner.Cluster != "" }); n != nil {
			s.note("someone deletes", n.ID)
			n.destroy()
		}
	default:
		address := subnets[m.zone].Addr().Next().Next()
		for s.cloud.holder(address) != nil {
			address = address.Next()
		}
		if roll == 4 {
			address = netip.Addr{}
		}
		foreign := s.cloud.add(m.zone, address, cloud.Owner{})
		if roll == 4 && m.inCloud() {
			_ = s.cloud.attach(foreign, m, 1+s.random.IntN(2)) // if there is room
		}
		s.note("someone has", foreign.Interface, "for", lasts)
		s.after(lasts, foreign.destroy)
	}
}

// volumeIDs returns d, and the others that the history's jobs may ask for.
func (s *simulation) volumeIDs() []string {
	ids := []string{"d"}
	if slices.Contains(s.weather.volumes, "volume=d[]") {
		ids = append(ids, "d[0]", "d[1]", "d[2]")
	}
	if slices.Contains(s.weather.volumes, sharedVolume) {
		ids = append(ids, "shared")
	}
	return ids
}

func (s *simulation) newVolume(id string) *structs.CSIVolume {
	s.ids++
	volume := volumeOf(id, pick(s.random, nil, nil, []string{"east"}, []string{"west"})...)
	volume.Name = fmt.Sprint(id, "-", s.ids)
	for _, mode := range []string{"single-node-writer", "multi-node-multi-writer"} {
		volume.Capabilities = append(volume.Capabilities, structs.CSIVolumeCapability{AccessMode: mode, AttachmentMode: "file-system"})
	}
	return volume
}

// changeVolume runs an operator's command on the leader. One at a time, since which of two waiters gets a volume's lock is up to the Go scheduler.
func (s *simulation) changeVolume() {
	l, id, m := s.leader, pick(s.random, s.volumeIDs()...), s.someMachine()
	key, spec := state.VolumeKey(keyOf(id)), s.newVolume(id)
	verb := pick(s.random, "delete", "delete", "deregister")
	switch {
	case !s.changingVolume.CompareAndSwap(false, true):
		return
	case s.store.Snapshot().Volume(key.Namespace, id) == nil:
		verb = "create"
	case m.dead:
		verb = "detach"
	}
	s.note("operator: volume", verb, id)
	go func(ctx context.Context, manager *volume.Manager) {
		defer s.changingVolume.Store(false)
		switch verb { // any of them may be refused
		case "create":
			_ = manager.Create(ctx, spec)
		case "detach":
			_, _ = manager.Detach(ctx, key, m.id)
		case "delete":
			_, _ = manager.Delete(ctx, key, nil, false)
		default:
			_, _ = manager.Deregister(ctx, key, false)
		}
	}(l.ctx, l.volumes)
}
