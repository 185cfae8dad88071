//go:build linux

// Package rig starts Berth and Nomad for the benchmarks, and drives them from outside. It imports
// nothing of either, so it can run any version, and its checks share no mistake with what they check.
package rig

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/vishvananda/netlink"
)

// Main parses the flags, runs a benchmark's program, and exits with 1 if it fails.
func Main(run func(context.Context) error) {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q", flag.Arg(0))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// stageVariable tells the program which of Isolate's processes it is.
const stageVariable = "BERTH_BENCH_STAGE"

// Isolate runs the program again in new network, mount and PID namespaces, and exits with its status.
// It returns nil only inside them. So agents reach only a private loopback, and no task outlives the run.
func Isolate(ctx context.Context) error {
	switch os.Getenv(stageVariable) {
	case "":
		// With Unshareflags, Go also stops mounts from spreading to the host.
		return runStage(ctx, "init", syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
		})
	case "init":
		if os.Getpid() != 1 {
			return errors.New("unset " + stageVariable)
		}
		err := errors.Join(syscall.Mount("proc", "/proc", "proc", 0, ""), syscall.Mount("tmpfs", "/run", "tmpfs", 0, "mode=0755"))
		if err != nil {
			return fmt.Errorf("mount a private /proc and /run: %w", err)
		}
		return runStage(ctx, "run", syscall.SysProcAttr{})
	}
	return LoopbackUp()
}

// runStage returns only with an error. It reaps every child, as the first process of a namespace must.
func runStage(ctx context.Context, stage string, attributes syscall.SysProcAttr) error {
	child, err := os.StartProcess("/proc/self/exe", os.Args, &os.ProcAttr{
		Env:   append(environment(stageVariable), stageVariable+"="+stage),
		Files: []*os.File{nil, os.Stdout, os.Stderr},
		Sys:   dieWithParent(attributes, syscall.SIGTERM),
	})
	if err != nil {
		return fmt.Errorf("make namespaces, which needs root: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = child.Signal(syscall.SIGTERM) }) // it may have ended
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case pid == child.Pid && status == 0:
			os.Exit(0)
		case pid == child.Pid:
			os.Exit(1)
		case err != nil && !errors.Is(err, syscall.EINTR):
			return err
		}
	}
}

// LoopbackUp prepares a new network namespace, and refuses any other.
func LoopbackUp() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if loopback.Attrs().Flags&net.FlagUp != 0 {
		return errors.New("the benchmarks need a new network namespace: run them with make")
	}
	return netlink.LinkSetUp(loopback)
}

// ClearNetwork removes the bridges and rules that earlier agents left in Isolate's namespace.
// They would slow the next one, do its work, or take its subnet.
func ClearNetwork(ctx context.Context) error {
	if os.Getenv(stageVariable) == "" {
		return errors.New("the network is the host's: call Isolate first")
	}
	links, err := netlink.LinkList()
	for _, link := range links {
		if link.Type() == "bridge" {
			err = errors.Join(err, netlink.LinkDel(link))
		}
	}
	return errors.Join(err, Command(ctx, "nft", "flush", "ruleset").Run())
}
