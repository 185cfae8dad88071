//go:build linux

package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// System is one scheduler under test.
type System struct{ Name, Program string }

// Nomad is the name of the one system that is not a build of Berth.
const Nomad = "nomad"

// Systems leaves out those without a program, and finds the programs of the others.
func Systems(given ...System) (found []System, err error) {
	for _, system := range given {
		if system.Program == "" {
			continue
		}
		if system.Program, err = exec.LookPath(system.Program); err != nil {
			return nil, err
		}
		if system.Program, err = filepath.Abs(system.Program); err != nil {
			return nil, err
		}
		found = append(found, system)
	}
	if found == nil {
		return nil, errors.New("there is no program to measure")
	}
	return found, nil
}

// Options describe a cluster. By default it is one server, whose nodes need no heartbeats.
type Options struct {
	Host           Host
	Servers        int
	HeartbeatGrace string
	Config         string // a further file for each server
	Dir            string // holds the cluster's directory
	Keep           bool   // leaves that directory behind
}

// Cluster is some agents on loopback, of which the first answers requests.
type Cluster struct {
	API
	System  System
	Dir     string
	Servers []*Process

	agents, all []*Process // only the latter has the simulators of nodes
	died        context.CancelCauseFunc
	stopDocker  func() // nil without a daemon
}

// Run gives use a new cluster that has a leader, and then removes it. If a process ends meanwhile, so does the context.
func Run(ctx context.Context, system System, options Options, use func(context.Context, *Cluster) error) (err error) {
	c := &Cluster{API: API{Host: options.Host}, System: system}
	ctx, c.died = context.WithCancelCause(ctx)
	defer c.died(nil)
	if c.Dir, err = makeDir(cmp.Or(options.Dir, os.TempDir())); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = c.explain(ctx, err)
		}
		c.remove(options.Keep)
	}()
	count := max(options.Servers, 1)
	for slot := range count {
		config := c.ServerConfig(slot, count, c.DataDir(slot), cmp.Or(options.HeartbeatGrace, "1h"))
		if err := c.startAgent(config, options.Config); err != nil {
			return err
		}
	}
	c.Servers = slices.Clone(c.agents)
	if err := c.awaitLeader(ctx); err != nil {
		return err
	}
	return use(ctx, c)
}

// makeDir refuses tmpfs, where fsync costs nothing.
func makeDir(parent string) (string, error) {
	const tmpfsMagic = 0x01021994
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	var info syscall.Statfs_t
	if err := syscall.Statfs(parent, &info); err != nil {
		return "", fmt.Errorf("%s: %w", parent, err)
	}
	if info.Type == tmpfsMagic {
		return "", fmt.Errorf("%s is in memory: give -dir a directory on a disk", parent)
	}
	dir, err := os.MkdirTemp(parent, "bench-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755) // tasks and sandboxes run as other users
}

func (c *Cluster) explain(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); !errors.Is(err, cause) {
		err = errors.Join(err, cause)
	}
	for _, p := range c.all {
		if tail := p.logTail(); tail != "" {
			err = fmt.Errorf("%w\nthe end of %s:\n%s", err, filepath.Base(p.log), tail)
		}
	}
	return err
}

func (c *Cluster) remove(keep bool) {
	for _, p := range slices.Backward(c.all) {
		p.Kill()
	}
	if c.stopDocker != nil {
		c.stopDocker()
	}
	web.forget(c.HTTPAddress())
	mounts, _ := filepath.Glob(c.Dir + "/data-*/alloc*/*/*/*") // tasks' secrets are mounted there
	for _, path := range mounts {
		_ = syscall.Unmount(path, syscall.MNT_DETACH) // most are plain directories
	}
	if keep {
		log.Print("keeping ", c.Dir)
	} else if err := os.RemoveAll(c.Dir); err != nil {
		log.Print(err)
	}
}

// DataDir returns an agent's data directory. The servers have the first slots.
func (c *Cluster) DataDir(slot int) string { return filepath.Join(c.Dir, fmt.Sprint("data-", slot)) }

func (c *Cluster) spawn(args ...string) (*Process, error) {
	p := &Process{args: args, log: filepath.Join(c.Dir, fmt.Sprintf("%s-%d.log", args[0], len(c.all)))}
	if err := p.start(c.System.Program, c.died); err != nil {
		return nil, err
	}
	c.all = append(c.all, p)
	return p, nil
}

func (c *Cluster) startAgent(configs ...string) error {
	if c.System.Name == Nomad {
		configs = append(configs, nomadConfig)
	}
	args := []string{"agent"}
	for i, config := range configs {
		if config == "" {
			continue
		}
		path := filepath.Join(c.Dir, fmt.Sprintf("agent-%d-%d.hcl", len(c.agents), i))
		if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
			return err
		}
		args = append(args, "-config", path)
	}
	p, err := c.spawn(args...)
	if err == nil {
		c.agents = append(c.agents, p)
	}
	return err
}

func (c *Cluster) awaitLeader(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return Retry(ctx, func() error {
		var leader string
		if _, err := c.Get(ctx, "status/leader", &leader); err != nil || leader == "" {
			return errors.Join(errors.New("no leader"), err)
		}
		// Nomad refuses nodes, and neither signs anything, until there is a key.
		if keys, err := c.KeyTypes(ctx); err != nil || len(keys) == 0 {
			return errors.Join(errors.New("no signing key"), err)
		}
		return nil
	})
}

// Crash kills the only server and starts it again. It returns how long the jobs' allocations took to come back.
func (c *Cluster) Crash(ctx context.Context, jobs []Job) (time.Duration, error) {
	c.Servers[0].Kill()
	web.forget(c.HTTPAddress())
	start := time.Now()
	if err := c.Servers[0].start(c.System.Program, c.died); err != nil {
		return 0, err
	}
	var back time.Time
	err := Retry(ctx, func() (err error) {
		back, err = c.Await(ctx, Placed, jobs...)
		return err
	})
	return back.Sub(start), err
}

// StartClient adds a real client, which must be the only node, and returns once it takes raw_exec tasks.
// Each of more is a further file of its configuration.
func (c *Cluster) StartClient(ctx context.Context, more ...string) error {
	slot := len(c.agents)
	if err := c.startAgent(append([]string{c.agentConfig(slot, c.DataDir(slot)) + c.clientConfig()}, more...)...); err != nil {
		return err
	}
	return c.awaitNodes(ctx, 1)
}

// CPU returns the time that the agents have run, without their children.
func (c *Cluster) CPU() (sum time.Duration) {
	for _, p := range c.agents {
		sum += CPU(p.PID)
	}
	return sum
}

// Settle waits until the agents are nearly idle, or for at most a limit, so that earlier work is not charged to the next.
func (c *Cluster) Settle(ctx context.Context, limit time.Duration) {
	period := min(50*time.Millisecond, limit/20) // a short limit is for a quick look
	for deadline := time.Now().Add(limit); ctx.Err() == nil && time.Now().Before(deadline); {
		before := c.CPU()
		time.Sleep(period)
		if c.CPU()-before < period/10 && !slices.ContainsFunc(c.agents, (*Process).isRunnable) {
			return
		}
	}
}
