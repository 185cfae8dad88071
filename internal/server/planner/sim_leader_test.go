package planner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/server/controller/eni"
	"github.com/berth-scheduler/berth/internal/server/controller/timer"
	"github.com/berth-scheduler/berth/internal/server/controller/volume"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const clusterID = "cluster"

var errDeposed = errors.New("this server no longer leads")

// leader is one spell of a server's duties. A deposed one goes on with the state
// that it last had, and with its calls to the providers, until it learns of that.
type leader struct {
	*simulation
	name    string
	ctx     context.Context
	resign  context.CancelFunc
	volumes *volume.Manager
	watch   timer.Watch

	pending         []proposal // in the log, and not committed
	commits, lands  lane
	planning        bool      // a round of the planner is scheduled
	alarm           time.Time // for which one is
	flights, misled int       // the batches not landed, and those of them with a rejected plan
}

type proposal struct {
	entry  []byte
	isPlan bool
	done   func(*state.Result)
}

func (l *leader) deposed() bool { return l != l.leader }

// lead starts a leader's duties on the current store.
func (s *simulation) lead() {
	s.leaders++
	l := &leader{simulation: s, name: fmt.Sprint("leader ", s.leaders)}
	l.ctx, l.resign = context.WithCancel(s.t.Context())
	s.leader, s.feed = l, s.store.Follow()
	s.planner = New(s.store.Snapshot(), s.term, [32]byte{byte(s.leaders), byte(s.leaders >> 8), byte(s.random.Uint32())}, hclog.NewNullLogger())
	s.keepSummaries(s.random.Uint64())
	l.wakePlanner()

	l.volumes = volume.New(volume.Config{
		Store: s.store, Write: l.write, DialNode: l.dial, Log: hclog.NewNullLogger(),
		Stamp: func() state.Stamp { return state.Stamp{Time: time.Now().UnixNano()} },
		Seal:  func(_ context.Context, volume *structs.CSIVolume) (*structs.CSIVolume, error) { return volume, nil },
		Open:  func(volume *structs.CSIVolume) (*structs.CSIVolume, error) { return volume, nil }, // none has secrets
	})
	interfaces := eni.Config{
		Cloud: provider{s.cloud, l.name}, Store: s.store, ConfirmLeading: l.confirmLeading, Log: hclog.NewNullLogger(),
		Settings: cloud.Settings{Provider: cloud.AWS, RefreshPeriod: refreshPeriod, BranchCooldown: 10 * time.Second},
		Write: func(ctx context.Context, command state.Command) error {
			_, err := l.write(ctx, command)
			return err
		},
	}
	s.within(time.Second, func() { go l.volumes.Run(l.ctx) })
	s.within(time.Second, func() { go eni.Run(l.ctx, interfaces) })
	s.within(time.Second, l.keepTime)
}

// changeLeader has the replica take over. Of what the old leader had proposed, a
// first part is committed without its knowing, and its other plans arrive in the new term.
func (s *simulation) changeLeader() {
	old := s.leader
	kept := s.random.IntN(len(old.pending) + 1)
	s.note("election; of", len(old.pending), "proposals", kept, "are kept")
	s.leader, s.store, s.replica = nil, s.replica, s.copyOf(s.store)
	for _, late := range old.pending[:kept] {
		s.commit(late.entry)
	}
	s.term++
	s.lead()
	for _, late := range old.pending[kept:] {
		if late.isPlan {
			s.within(time.Second, func() {
				if s.commit(late.entry).Err == nil {
					s.t.Fatal("the plans of a deposed leader were accepted")
				}
			})
		}
	}
	s.within(30*time.Second, old.resign)
}

// restartDuties is what a leader does when a commit's outcome is unknown, and around a restore.
func (s *simulation) restartDuties(between func()) {
	old := s.leader
	s.note("the leader starts over")
	old.resign()
	s.feed.Close()
	s.leader = nil
	for _, late := range old.pending {
		s.commit(late.entry)
	}
	between()
	s.lead()
}

// commit applies an entry on both servers, and makes the checks that hold after every step.
func (s *simulation) commit(entry []byte) *state.Result {
	before := s.store.Snapshot()
	s.log, s.terms = append(s.log, entry), append(s.terms, s.term)
	applied := s.entry(len(s.log) - 1)
	if s.trace != nil {
		s.note(describe(applied))
	}
	result := s.store.Apply(applied)[0]
	if result.Err != nil || result.Rejected != nil {
		s.note("refused:", result.Err, result.Rejected)
	}
	s.lastChange = time.Now()
	if copied := s.replica.Apply(s.entry(len(s.log) - 1))[0]; (copied.Err == nil) != (result.Err == nil) || len(copied.Rejected) != len(result.Rejected) {
		s.t.Fatalf("the servers disagree about entry %d: %+v and %+v", result.Index, result, copied)
	}
	s.checkSameState(s.store, s.replica)
	s.checkInvariants()
	s.checkCapacity(false)
	switch command := applied.Command.(type) {
	case *state.CommitPlans:
		s.checkPlans(before, command, result)
	case *state.PurgeNode:
		s.disown(before, command.NodeID)
	case *state.RegisterNode:
		if m := s.machineNamed(command.Node.Name); m.dead { // the message was late, and no heartbeat follows it
			m.fallSilent()
		}
	}
	s.alertMachines()
	if s.leader != nil && len(s.feed.Ready()) > 0 {
		<-s.feed.Ready()
		s.leader.wakePlanner()
	}
	return result
}

// propose calls done, which may be nil, unless the leader is deposed first.
func (l *leader) propose(command state.Command, done func(*state.Result)) {
	_, isPlan := command.(*state.CommitPlans)
	l.append(proposal{l.encode(command), isPlan, done})
}

func (l *leader) append(next proposal) {
	l.pending = append(l.pending, next)
	l.commits.send(l.clock, l.weather.commitTime, func() {
		if l.deposed() {
			return
		}
		if l.strikes(l.weather.elections) { // with something in flight, which is when it matters
			l.changeLeader()
			return
		}
		l.pending = l.pending[1:]
		if result := l.commit(next.entry); next.done != nil {
			next.done(result)
		}
	})
}

// write is the controllers' way into the log.
func (l *leader) write(ctx context.Context, command state.Command) (*state.Result, error) {
	switch command := command.(type) { // the IDs that follow from these must follow from the seed
	case *state.RefuseAttachment:
		command.Stamp.Seed = uuid.Derive(command.AllocID, int(command.Stamp.Time))
	case *state.VacateNode:
		command.Stamp.Seed = uuid.Derive(command.NodeID, int(command.Stamp.Time))
	}
	entry, err := state.Encode(command)
	if err != nil {
		return nil, err
	}
	return request(ctx, l.clock, l.name+string(entry), func(answer reply[*state.Result]) {
		if l.deposed() || l.strikes(l.weather.lostWrites) {
			l.within(5*time.Second, func() { answer(nil, errDeposed) })
			return
		}
		l.append(proposal{entry: entry, done: func(result *state.Result) {
			l.within(l.weather.commitTime, func() { answer(result, result.Err) })
		}})
	})
}

func (l *leader) confirmLeading(ctx context.Context) error {
	_, err := request(ctx, l.clock, l.name+" confirms", func(answer reply[struct{}]) {
		var err error
		if l.deposed() {
			err = errDeposed
		}
		answer(struct{}{}, err)
	})
	return err
}

// keepTime does the duties that follow the clock. It looks less often than a real leader, which only widens the races.
func (l *leader) keepTime() {
	if l.deposed() {
		return
	}
	snapshot, now := l.store.Snapshot(), time.Now()
	due := l.watch.Due(snapshot, now, l.stamp)
	if at, cooling := snapshot.NextFreeAt(); cooling && !at.After(now) {
		due = append(due, &state.EndCooling{Time: now.UnixNano()})
	}
	for _, command := range due {
		l.propose(command, nil)
	}
	l.after(5*time.Second+l.upTo(time.Minute), l.keepTime)
}

func (l *leader) collectGarbage(keep state.Retention) {
	for _, command := range l.store.Snapshot().Garbage(time.Now(), keep) {
		l.within(l.weather.messageTime, func() { // what it names may come back to life meanwhile
			if !l.deposed() {
				l.propose(command, nil)
			}
		})
	}
}

// wakePlanner is called for just the causes that wake a Loop.
func (l *leader) wakePlanner() {
	if !l.planning {
		l.planning = true
		l.within(l.weather.commitTime, l.planRound)
	}
}

func (l *leader) planRound() {
	l.planning = false
	if l.deposed() {
		return
	}
	if err := l.planner.Observe(l.feed.Take()); err != nil {
		l.t.Fatal(err)
	}
	if l.flights < maxPending {
		if batch := l.planner.NextBatch(l.now); batch != nil {
			l.checkServing(batch)
			l.flights++
			l.propose(batch, l.land)
		}
	}
	if l.misled == 0 { // or the view rightly has what a rejected plan reserved
		l.checkView()
	}
	l.checkSummaries()
	next, set := l.planner.NextAlarm()
	switch {
	case l.flights == maxPending:
	case l.planner.Busy():
		l.wakePlanner()
	case set && !next.Equal(l.alarm):
		l.alarm = next
		l.after(time.Until(next)+l.upTo(time.Millisecond), l.wakePlanner)
	}
	// Later on, a chance event might make up for a missed wake-up.
	if l.flights == 0 && !l.planning && (!set || time.Until(next) > followupWindow) && l.chance(30) {
		l.checkNoPassIsDue(false)
	}
}

func (l *leader) land(result *state.Result) {
	if result.Err != nil {
		l.t.Fatalf("the leader's own plans were refused: %v", result.Err)
	}
	misled := min(1, len(result.Rejected))
	l.misled += misled
	l.lands.send(l.clock, l.weather.commitTime, func() {
		if !l.deposed() {
			l.flights, l.misled = l.flights-1, l.misled-misled
			l.planner.Committed(result)
			l.wakePlanner()
		}
	})
}
