package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

const (
	// standInVariable makes a process the stand-in, and holds its standInOrders.
	standInVariable = "BERTH_DOCKER_STAND_IN"
	standInSocket   = "stand-in"
	standInLog      = "stand-in.log"
	// standInPause is the wait before a killed stand-in is replaced, and between its looks at its directory.
	standInPause = time.Second
)

// standIn is one process for the node, which waits for its containers while there is no agent, and
// so copies their output before Docker drops it. It is idle until its standard input, a pipe from
// the agent, closes. It exits once the containers have ended, or when the next agent dials its socket.
// The copier is safe against a death at any point, so neither of them hands anything over.
type standIn struct {
	mu sync.Mutex
	// presence is the agent's end of the pipe, and nil without a stand-in.
	presence io.Closer
	// isSelf is set in the stand-in, which needs none.
	isSelf bool
}

type standInOrders struct {
	Dir    string
	Plugin dockerconf.Plugin
}

// ensureStandIn only logs a failure, since the output is copied as long as the agent runs.
func (d *Driver) ensureStandIn() {
	s := &d.standIn
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isSelf || s.presence != nil {
		return
	}
	if err := d.startStandIn(); err != nil {
		d.config.Log.Warn("cannot start the process that copies containers' output while the agent is away", "error", err)
	}
}

func (d *Driver) startStandIn() error {
	dir := d.config.Dir
	orders, err := json.Marshal(standInOrders{Dir: dir, Plugin: d.config.Plugin})
	if err != nil {
		return err
	}
	if _, err := os.Stat(dir); err != nil { // Nothing is left to stand in for.
		return err
	}
	// The socket is there before the process, so that the next agent cannot miss it.
	listener, err := listenIn(dir, standInSocket)
	if err != nil {
		return err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	cmd := &exec.Cmd{
		// This is the running program even if an upgrade has replaced its file.
		Path: "/proc/self/exe", Args: []string{"berth-docker-logs", dir}, Env: append(os.Environ(), standInVariable+"="+string(orders)),
		ExtraFiles: []*os.File{socket}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if log, err := os.OpenFile(filepath.Join(dir, standInLog), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		defer log.Close()
		cmd.Stderr = log
	}
	presence, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	d.standIn.presence = presence
	go func() {
		failure := cmd.Wait()
		d.standIn.mu.Lock()
		d.standIn.presence = nil
		d.standIn.mu.Unlock()
		if failure != nil {
			time.AfterFunc(standInPause, d.ensureStandIn)
		}
	}()
	return nil
}

// dismissStandIn returns once an earlier agent's stand-in has exited, and so writes no more.
func dismissStandIn(dir string) error {
	opened, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer opened.Close()
	conn, err := net.DialUnix("unix", nil, socketIn(opened, standInSocket))
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil
	} else if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(requestTimeout)) // The connection is open.
	if _, err := conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the process berth-docker-logs of %s does not exit: kill it", dir)
	}
	return nil
}

// init makes the process the stand-in if it was started as one.
func init() {
	text := os.Getenv(standInVariable)
	if text == "" {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte("berth-logs"), 0) // Whoever stops the agent by its name must not hit this.
	log := hclog.Default()
	if err := standInFor(text, log); err != nil {
		log.Error("cannot copy containers' output", "error", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func standInFor(text string, log hclog.Logger) error {
	var orders standInOrders
	if err := json.Unmarshal([]byte(text), &orders); err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(3, standInSocket))
	if err != nil {
		return err
	}
	ended := make(chan error, 3)
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			ended <- err
			return
		}
		defer conn.Close() // This only keeps it open: the exit closes it, which the agent waits for.
		ended <- nil
		select {}
	}()
	go func() {
		for ; ; time.Sleep(standInPause) {
			if _, err := os.Stat(filepath.Join(orders.Dir, standInSocket)); errors.Is(err, os.ErrNotExist) {
				ended <- nil
				return
			}
		}
	}()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // until the agent is gone
		ended <- waitForAll(Config{Plugin: orders.Plugin, Host: driver.Host{Dir: orders.Dir, Log: log}})
	}()
	return <-ended
}

// waitForAll returns once every container whose output is collected has ended.
func waitForAll(config Config) error {
	engine, err := openEngine(config.Plugin)
	if err != nil {
		return err
	}
	d := &Driver{config: config, engine: engine, records: records(config.Dir), runs: map[string]*run{}, standIn: standIn{isSelf: true}}
	saved, err := d.records.LoadAll()
	var waits sync.WaitGroup
	for id, record := range saved {
		if record.Output != nil {
			d.run(id).record = *record
			waits.Go(func() { _, _ = d.Wait(context.Background(), id) }) // It fails only when its context ends.
		}
	}
	waits.Wait()
	return err
}
