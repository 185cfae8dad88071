package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

const (
	closedNetworksFile = "closures"
	// The wait before a closed network is tried again doubles from the one to the other.
	firstTrialDelay, longestTrialDelay = 2 * time.Second, 2 * time.Minute
	// maxCause bounds a cause, which every server stores with the node, in bytes.
	maxCause = 500
)

// closedNetwork is what the node remembers of a network whose set-up failed through its own fault.
// It lasts until an allocation is set up there, so a network that only seemed repaired backs off further.
type closedNetwork struct {
	// Cause is the first error, and empty while the network is open again.
	Cause string `json:",omitempty"`
	// Network is the one that failed, and Defined the conflist that its mode stood for then.
	Network Network
	Defined string
	// Delay is the last wait, which ends at NextTrial.
	Delay     time.Duration
	NextTrial time.Time
}

func (c *closedNetwork) backOff() {
	c.Delay = retry.Double(c.Delay, firstTrialDelay, longestTrialDelay)
	c.NextTrial = time.Now().Add(c.Delay)
}

// closedNetworks keeps the networks that take no new allocations, by mode.
type closedNetworks struct {
	store durable.Dir[map[string]closedNetwork]
	log   hclog.Logger

	mu     sync.Mutex
	byMode map[string]closedNetwork
	report func(problems map[string]string)
}

func newClosedNetworks(stateDir string, log hclog.Logger) *closedNetworks {
	return &closedNetworks{
		store: durable.Dir[map[string]closedNetwork]{Path: filepath.Join(stateDir, "network"), Format: format},
		log:   log, byMode: map[string]closedNetwork{}, report: func(map[string]string) {},
	}
}

// ReportProblems restores the networks that an earlier agent closed. It calls report with the problem of
// each closed mode, now and after every change. Call it before the first Up.
func (m *Manager) ReportProblems(report func(problems map[string]string)) {
	c := m.closedNetworks
	c.mu.Lock()
	defer c.mu.Unlock()
	saved, err := c.store.Load(closedNetworksFile)
	if err == nil {
		maps.Copy(c.byMode, *saved)
	} else if !errors.Is(err, fs.ErrNotExist) {
		c.log.Warn("cannot read which networks failed; they are open until they fail again", "error", err)
	}
	c.report = report
	report(c.problems())
}

func (c *closedNetworks) problems() map[string]string {
	problems := map[string]string{}
	for mode, closed := range c.byMode {
		if closed.Cause != "" {
			problems[mode] = fmt.Sprintf("its set-up failed on this node, which keeps trying it: %s", closed.Cause)
		}
	}
	return problems
}

func (c *closedNetworks) has(mode string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byMode[mode].Cause != ""
}

// closed returns the networks that are closed now.
func (c *closedNetworks) closed() map[string]closedNetwork {
	c.mu.Lock()
	defer c.mu.Unlock()
	closed := maps.Clone(c.byMode)
	maps.DeleteFunc(closed, func(_ string, known closedNetwork) bool { return known.Cause == "" })
	return closed
}

// close keeps the first cause if the network is closed already.
func (c *closedNetworks) close(network Network, cause string, defined json.RawMessage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.byMode[network.Mode]
	if known.Cause != "" {
		return
	}
	network.PortMappings, network.Result = nil, nil
	known.Cause = shorten(cause)
	known.Network, known.Defined = network, string(defined)
	known.backOff()
	c.byMode[network.Mode] = known
	c.commit()
}

// edit changes what is remembered of a mode, if anything.
func (c *closedNetworks) edit(mode string, change func(*closedNetwork)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known, found := c.byMode[mode]; found {
		change(&known)
		c.byMode[mode] = known
		c.commit()
	}
}

func (c *closedNetworks) reopen(mode string) {
	c.edit(mode, func(known *closedNetwork) { known.Cause = "" })
}

// forget opens a network, and ends its backoff.
func (c *closedNetworks) forget(mode string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, found := c.byMode[mode]; found {
		delete(c.byMode, mode)
		c.commit()
	}
}

func (c *closedNetworks) commit() {
	c.report(c.problems())
	if err := c.store.Save(closedNetworksFile, &c.byMode); err != nil {
		c.log.Warn("cannot save which networks failed; a restart would open them", "error", err)
	}
}

func shorten(cause string) string { return strings.ToValidUTF8(cause[:min(len(cause), maxCause)], "") }
