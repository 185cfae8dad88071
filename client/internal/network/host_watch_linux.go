package network

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/notify"
)

const (
	// hostPause is the time between passes over a host that has had no event.
	hostPause = 5 * time.Second
	// After a change, a pass waits this many times as long as the last one took, but no more than maxHostSettle.
	hostSettleFactor = 20
	maxHostSettle    = time.Second
)

// hostWatch keeps the host's end of every watched network. One reading of the host serves them all.
// It runs only while there are any.
type hostWatch struct {
	// mu is held during repairs, so that none follows the removal of its end.
	mu      sync.Mutex
	ends    map[*hostEnd]bool
	changed chan struct{}
	stop    context.CancelFunc
}

// hostEnds is the only hostWatch, since a process has one host.
var hostEnds hostWatch

func (h *hostWatch) add(end *hostEnd, log hclog.Logger) {
	if end == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.ends) == 0 {
		h.ends = map[*hostEnd]bool{}
		changed := make(chan struct{}, 1)
		ctx, cancel := context.WithCancel(context.Background())
		h.changed, h.stop = changed, cancel
		go h.run(ctx, changed, log)
	}
	h.ends[end] = true
	notify.Send(h.changed)
}

func (h *hostWatch) remove(end *hostEnd) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.ends[end] {
		return
	}
	delete(h.ends, end)
	if len(h.ends) == 0 {
		h.stop()
	}
}

// collect returns an end's findings. Each repair is returned once.
func (h *hostWatch) collect(end *hostEnd) hostFindings {
	if end == nil {
		return hostFindings{}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	findings := end.findings
	end.findings.repairs = nil
	return findings
}

func (h *hostWatch) run(ctx context.Context, changed chan struct{}, log hclog.Logger) {
	events, err := subscribe(changed)
	if err != nil {
		log.Warn("changes to the host's network will be noticed late", "error", err)
	} else {
		defer events.Close()
	}
	for settle := settleTime; awaitChange(ctx, changed, settle, hostPause); {
		began := time.Now()
		if err := h.pass(log); err != nil {
			log.Debug("cannot read the host's network", "error", err)
		}
		settle = min(max(settleTime, hostSettleFactor*time.Since(began)), maxHostSettle)
	}
}

func (h *hostWatch) pass(log hclog.Logger) error {
	// An end that is added during the reading may be only half in it.
	h.mu.Lock()
	ends := slices.Collect(maps.Keys(h.ends))
	h.mu.Unlock()
	host, err := readHost()
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	uplinked := map[string]bool{}
	for end := range h.ends {
		uplinked[end.bridge] = uplinked[end.bridge] || end.findings.uplinked || len(host.uplinks[end.bridge]) > 0
	}
	for _, end := range ends {
		if !h.ends[end] {
			continue
		}
		found := host.repair(end, uplinked[end.bridge])
		found.uplinked = uplinked[end.bridge]
		changed := len(found.repairs) > 0 || found.rebuildCause != "" || found.uplinked != end.findings.uplinked ||
			fmt.Sprint(found.problem) != fmt.Sprint(end.findings.problem)
		found.repairs = append(end.findings.repairs, found.repairs...)
		end.findings = found
		if changed {
			notify.Send(end.changed)
		}
	}
	for _, setting := range host.restoredSettings {
		log.Warn("turned a kernel setting on again, since allocations need it", "setting", setting)
	}
	return nil
}
