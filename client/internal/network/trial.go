package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// trialName is the job and the group that plugins are told of in a trial.
	trialName = "berth-trial"
	// trialPoll is how soon a change to the file of a closed network is noticed.
	trialPoll = 500 * time.Millisecond
)

// trialsDir is apart from the allocations', where whatever belongs to none is reclaimed.
func (m *Manager) trialsDir() string { return filepath.Join(m.config.StateDir, "network", "trials") }

// try sets a network up for a stand-in that has no arguments of a job's, and tears it down again.
func (m *Manager) try(ctx context.Context, network Network) error {
	release, err := m.trying.Lock(ctx, network.Mode)
	if err != nil {
		return err
	}
	defer release()
	standIn := &structs.Allocation{
		ID: uuid.New(), Namespace: structs.DefaultNamespace, JobID: trialName, TaskGroup: trialName,
	}
	args, err := cniArgs(m.config.Region, standIn, nil, nil)
	if err != nil {
		return err
	}
	network.Args, network.Result, network.hung = args, nil, false
	a := &Attachment{
		Format: format, ContainerID: standIn.ID, NamespacePath: filepath.Join(m.trialsDir(), standIn.ID, "netns"),
		PluginPath: filepath.SplitList(m.config.CNIPath), Networks: []Network{network}, lastTry: true,
	}
	if network.Bridge != "" {
		m.bridge.hold(a.ContainerID)
	}
	_, err = m.setUp(ctx, a)
	undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoLimit)
	defer cancel()
	if errUndo := m.Down(undo, a); errUndo != nil {
		// The stand-in may hold what it borrowed, so the network must not be used.
		failure := &attachError{&network, fmt.Errorf("undo a trial: %w", errUndo)}
		m.closedNetworks.close(network, failure.Error(), m.currentConfig(network.Mode))
		return errors.Join(err, failure)
	}
	return err
}

// RetryClosed tries each closed network when that is due, and reopens those that work, until ctx ends.
// It also runs the trials that AwaitsLease asks for.
func (m *Manager) RetryClosed(ctx context.Context) {
	_ = m.reclaimTrials(ctx, "") // It is repeated before each trial.
	// A plugin that hangs holds up only its own network's trials.
	finished := make(chan string)
	busy := map[string]bool{}
	ticker := time.NewTicker(trialPoll)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return // A trial that is cut short is reclaimed by the next agent.
		case mode := <-finished:
			delete(busy, mode)
			continue
		case <-ticker.C:
		}
		for mode, closed := range m.closedNetworks.closed() {
			if string(m.currentConfig(mode)) != closed.Defined {
				m.closedNetworks.forget(mode)
				continue
			}
			// A wait above its own length means that the clock was set back.
			if wait := time.Until(closed.NextTrial); busy[mode] || wait > 0 && wait <= closed.Delay {
				continue
			}
			busy[mode] = true
			go func() {
				m.tryAgain(ctx, closed)
				select {
				case finished <- mode:
				case <-ctx.Done():
				}
			}()
		}
		m.askForFirstLeases(ctx)
	}
}

func (m *Manager) tryAgain(ctx context.Context, closed closedNetwork) {
	network := closed.Network
	err := m.reclaimTrials(ctx, network.Mode)
	if err == nil {
		m.collect(ctx, network.Mode) // What was leaked may be the cause.
	}
	if standIn, possible := network.unreserved(); err == nil && possible {
		err = m.try(ctx, standIn)
		failure, failed := errors.AsType[*attachError](err)
		lacksSome := network.hasJobArgs() || len(network.Claims) > 0
		if failed && lacksSome && !sameCause(closed.Cause, shorten(failure.Error())) {
			err = nil // The first cause is gone, and the network may just need arguments or an address.
		}
	}
	switch {
	case ctx.Err() != nil:
	case err == nil:
		m.closedNetworks.reopen(network.Mode)
	default:
		m.log.Debug("a network still fails its trial", "mode", network.Mode, "error", err)
		m.closedNetworks.edit(network.Mode, (*closedNetwork).backOff)
	}
}

// unreserved returns the network for a stand-in that has nothing to borrow. Only the scheduler knows which
// reserved address is free, so the stand-in gets none. Where that is impossible, the next allocation is the trial.
func (n *Network) unreserved() (standIn Network, possible bool) {
	standIn = *n
	definition, err := n.definition()
	if err != nil {
		return standIn, false
	}
	if len(n.Claims) == 0 {
		return standIn, definition.Needs().MAC == ""
	}
	definition, possible = definition.WithoutAddresses()
	if !possible {
		return standIn, false
	}
	standIn.Claims = nil
	standIn.Config, err = definition.JSON()
	return standIn, err == nil
}

// reclaimTrials tears down what is left of the trials of a mode, or of all modes if it is empty.
func (m *Manager) reclaimTrials(ctx context.Context, mode string) (err error) {
	entries, _ := os.ReadDir(m.trialsDir()) // It is missing until the first trial.
	for _, entry := range entries {
		dir := filepath.Join(m.trialsDir(), entry.Name())
		a, errLoad := spares(dir).Load(spareName)
		if errLoad != nil || len(a.Networks) != 1 || mode != "" && a.Networks[0].Mode != mode {
			continue // No plugin runs before the copy is saved.
		}
		release, errLock := m.trying.Lock(ctx, a.Networks[0].Mode)
		if errLock != nil {
			return errLock
		}
		if _, errStat := os.Stat(dir); errStat == nil { // It may have been under way.
			err = errors.Join(err, m.Down(ctx, a))
		}
		release()
	}
	return err
}

// currentDefinition is definition without the wait for a file that is missing.
func (m *Manager) currentDefinition(mode string) (*cni.Network, error) {
	if name, ok := strings.CutPrefix(mode, structs.NetworkModeCNIPrefix); ok {
		return m.readDefinition(name)
	}
	return m.definition(mode)
}

// currentConfig returns the conflist that a mode stands for, or nil if there is none.
func (m *Manager) currentConfig(mode string) json.RawMessage {
	definition, err := m.currentDefinition(mode)
	if err != nil {
		return nil
	}
	config, _ := definition.JSON() // What was parsed can be encoded.
	return config
}
