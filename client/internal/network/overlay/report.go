package overlay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// Each report is a Raft entry, so the list of peers that have yet to move is sent late, and the later the more nodes send one.
	unmovedPause, unmovedPausePerPeer = 2 * time.Second, 5 * time.Millisecond

	reportTimeout = 30 * time.Second
)

// reporter has what the servers should know of the node's tunnels, and what they do know.
type reporter struct {
	due chan struct{}
	// wanted is nil while there is nothing to say. It is for the keys made at joined.
	wanted *structs.TunnelReport
	joined uint64
	stored structs.TunnelReport
	// refusal is the servers' answer to the last report, if they will not have it.
	refusal error

	// listAt is when the peers that have yet to move in a change are next listed.
	listAt   time.Time
	ofChange uint64
}

// prepareReport is given the outcome of a pass, or nil if some route may not be as planned.
func (o *Overlay) prepareReport(done *plan) {
	t, r := o.state.Topology, &o.reporter
	if t.Tunnels == nil {
		r.wanted = nil
		return
	}
	report := r.stored
	if r.wanted != nil {
		report = *r.wanted
	}
	report.Ends, report.Userspace = o.ends(), o.userspace
	now := time.Now()
	later := now.Add(unmovedPause + time.Duration(len(t.Peers))*unmovedPausePerPeer)
	if r.ofChange != t.Tunnels.Change {
		r.ofChange, r.listAt = t.Tunnels.Change, later
	}
	if done != nil && (len(done.unmoved) == 0 || now.After(r.listAt)) {
		r.listAt = later
		slices.Sort(done.unmoved)
		report.Change = t.Tunnels.Change
		report.Unmoved = slices.Clone(done.unmoved[:min(len(done.unmoved), structs.MaxUnmoved)])
		report.MoreUnmoved = len(done.unmoved) > structs.MaxUnmoved
	}
	r.wanted, r.joined = &report, t.Joined
	if !report.Equal(r.stored) {
		notify.Send(r.due)
	}
}

// unpublished keeps work off a bridge that no other node can reach yet.
func (o *Overlay) unpublished() error {
	t, own := o.state.Topology, o.ends().Keys
	switch {
	case o.reporter.refusal != nil:
		return fmt.Errorf("the servers refuse this node's WireGuard key: %w", o.reporter.refusal)
	case !t.tunnels().Encrypted() || slices.ContainsFunc(own, func(key structs.TunnelKey) bool { return slices.Contains(t.Published.Keys, key) }):
		return nil
	}
	return errors.New("the other nodes have yet to get this node's WireGuard key, which takes a moment once the servers can be reached")
}

func (o *Overlay) sendReports(ctx context.Context, servers *rpc.Client, credentials rpc.Credentials) {
	var backoff retry.Backoff
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.reporter.due:
		}
		o.mu.Lock()
		r := o.reporter
		o.mu.Unlock()
		if r.wanted == nil || r.wanted.Equal(r.stored) {
			continue
		}
		call, cancel := context.WithTimeout(ctx, reportTimeout)
		_, err := rpc.ReportTunnel.Call(call, servers, &rpc.TunnelRequest{Credentials: credentials, Joined: r.joined, Report: *r.wanted})
		cancel()
		o.noteAnswer(*r.wanted, err)
		if err == nil {
			backoff.Reset()
			continue
		}
		o.config.Log.Debug("cannot report the node's tunnels; trying again", "error", err)
		backoff.Wait(ctx)
		notify.Send(o.reporter.due)
	}
}

func (o *Overlay) noteAnswer(sent structs.TunnelReport, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch kind := errkind.KindOf(err); {
	case err == nil:
		o.reporter.stored, o.reporter.refusal = sent, nil
	case kind == errkind.Forbidden || kind == errkind.Invalid:
		o.reporter.refusal = err
	}
}
