package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/boot"
)

// family returns one without members if the run has ended.
func (c *Client) family(runID string) (family, error) {
	saved, err := records(c.dir).Load(runID)
	if errors.Is(err, fs.ErrNotExist) {
		return family{}, nil
	} else if err != nil {
		return family{}, err
	}
	if bootID, err := boot.ID(); err != nil || saved.Exit != nil || saved.Family.BootID != bootID {
		return family{}, err
	}
	return saved.Family, nil
}

// Signal signals the run's first process, if that still lives. One without a handler ends, even as process 1.
func (c *Client) Signal(ctx context.Context, runID, signalName string) error {
	return c.signal(ctx, runID, signalName, false)
}

// Notify is Signal, but a process 1 without a handler runs on, as it does under Docker.
func (c *Client) Notify(ctx context.Context, runID, signalName string) error {
	return c.signal(ctx, runID, signalName, true)
}

func (c *Client) signal(ctx context.Context, runID, signalName string, spare bool) error {
	signal, err := parseSignal(signalName)
	if err != nil {
		return err
	}
	f, err := c.family(runID)
	if err != nil || f.Leader.PID == 0 {
		return err
	}
	if !mayDrop(f.Leader.PID, signal) {
		return f.Leader.signal(signal)
	}
	req := request{Version: protocolVersion, Op: opSignal, RunID: runID, Signal: signal, Spare: spare}
	switch reply, err := c.exchange(ctx, req, closeFiles); {
	case err != nil:
		return fmt.Errorf("no answer from the task supervisor: %w", err)
	case reply.Error != "": // it has outlived an upgrade
		return f.Leader.signal(signal)
	case reply.Dropped && spare:
		return fmt.Errorf("the program has no handler for %s: give it one, or use change_mode \"restart\"", signalName)
	}
	return nil
}

// Usage measures the run's living processes.
func (c *Client) Usage(_ context.Context, runID string) (map[int]driver.Usage, error) {
	f, err := c.family(runID)
	if err != nil {
		return nil, err
	}
	processes, err := new(lister).take()
	if err != nil {
		return nil, err
	}
	usage := map[int]driver.Usage{}
	for _, member := range f.members(processes) {
		s := processes[member.PID]
		rss, swap := readMemory(s.PID)
		usage[s.PID] = driver.Usage{User: s.user, System: s.system, RSS: rss, Swap: swap}
	}
	return usage, nil
}

// readMemory returns zeros for a process that has just ended.
func readMemory(pid int) (rss, swap uint64) {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	bytes := func(label string) uint64 {
		_, rest, _ := strings.Cut(string(status), "\n"+label+":")
		digits, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
		kib, _ := strconv.ParseUint(digits, 10, 64)
		return kib << 10
	}
	return bytes("VmRSS"), bytes("VmSwap")
}
