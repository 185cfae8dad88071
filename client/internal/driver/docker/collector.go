package docker

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

// The collector is one process for the node that copies its containers' output to their tasks' log
// files. Like the supervisor, it is Berth's own program and outlives the agent. It exits once it has
// nothing to copy and the agent that started it is gone.
const (
	// collectorVariable makes a process the collector, and names the driver's directory.
	collectorVariable = "BERTH_DOCKER_COLLECTOR"
	collectorSocket   = "collector"
	collectorLog      = "collector.log"
)

// collectRequest is all that a connection to the collector carries, as JSON. It is safe to repeat. The answer is one
// byte, sent once the collector has attached to the container or, with UntilComplete, once it has copied everything.
type collectRequest struct {
	Plugin        dockerconf.Plugin
	ContainerID   string
	Output        output
	UntilComplete bool
	// CompleteFile is made when everything is copied, so that a later collector does not look for more.
	CompleteFile string
}

// collect has the container's output copied, if the run's is collected at all, and waits for the collector's answer.
func (r *run) collect(ctx context.Context, containerID string, untilComplete bool) error {
	saved := r.current().Output
	if saved == nil {
		return nil
	}
	if err := os.MkdirAll(r.filesDir(), 0o700); err != nil {
		return err
	}
	request := collectRequest{
		Plugin: r.config.Plugin, ContainerID: containerID, Output: *saved,
		UntilComplete: untilComplete, CompleteFile: filepath.Join(r.filesDir(), "output-complete"),
	}
	err := r.askCollector(ctx, request)
	if err != nil && ctx.Err() == nil {
		err = r.askCollector(ctx, request) // The collector may have been exiting.
	}
	return err
}

func (d *Driver) askCollector(ctx context.Context, request collectRequest) error {
	conn, err := d.dialCollector()
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := json.NewEncoder(conn).Encode(request); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 1))
	return err
}

// dialCollector starts a collector if none listens.
func (d *Driver) dialCollector() (net.Conn, error) {
	d.collectorStart.Lock()
	defer d.collectorStart.Unlock()
	dir, err := os.Open(d.config.Dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	address := socketIn(dir, collectorSocket).Name
	conn, err := net.Dial("unix", address)
	if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) {
		return conn, err
	}
	if err := startCollector(d.config.Dir); err != nil {
		return nil, err
	}
	return net.Dial("unix", address)
}

func startCollector(dir string) error {
	// The socket is there before the process, so that the next agent cannot miss it and start another.
	listener, err := listenIn(dir, collectorSocket)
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
		Path: "/proc/self/exe", Args: []string{"berth-docker-logs", dir}, Env: append(os.Environ(), collectorVariable+"="+dir),
		ExtraFiles: []*os.File{socket}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if log, err := os.OpenFile(filepath.Join(dir, collectorLog), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		defer log.Close()
		cmd.Stderr = log
	}
	// The pipe closes when the agent exits.
	if _, err := cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // Whoever needs the collector finds out that it is gone.
	return nil
}

// init makes the process the collector if it was started as one.
func init() {
	dir := os.Getenv(collectorVariable)
	if dir == "" {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte("berth-logs"), 0) // Whoever stops the agent by its name must not hit this.
	listener, err := net.FileListener(os.NewFile(3, collectorSocket))
	if err != nil {
		hclog.Default().Error("cannot collect containers' output", "error", err)
		os.Exit(1)
	}
	c := &collector{copies: map[string]*containerCopy{}}
	go c.accept(listener)
	c.awaitIdle(filepath.Join(dir, collectorSocket))
	os.Exit(0)
}

type collector struct {
	mu     sync.Mutex
	copies map[string]*containerCopy // by container
}

// containerCopy has a channel for each answer, which is closed when that is due.
type containerCopy struct{ attached, complete chan struct{} }

// awaitIdle returns with the lock held, so that no copy begins while the process exits.
// It also returns if the socket is deleted, as it is with the agent's data directory.
func (c *collector) awaitIdle(socket string) {
	agentLeft := make(chan struct{}, 1)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		agentLeft <- struct{}{}
	}()
	for agentGone := false; ; {
		select {
		case <-agentLeft:
			agentGone = true
		case <-time.After(time.Second):
		}
		_, err := os.Stat(socket)
		c.mu.Lock()
		if errors.Is(err, os.ErrNotExist) || agentGone && len(c.copies) == 0 {
			return
		}
		c.mu.Unlock()
	}
}

func (c *collector) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // Most likely out of descriptors, which passes.
			continue
		}
		go c.serve(conn)
	}
}

func (c *collector) serve(conn net.Conn) {
	defer conn.Close()
	var request collectRequest
	if json.NewDecoder(conn).Decode(&request) != nil {
		return
	}
	copying := c.ensureCopy(request)
	attached := copying.attached
	if request.UntilComplete {
		attached = nil
	}
	callerGone := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		close(callerGone)
	}()
	select {
	case <-attached:
	case <-copying.complete:
	case <-callerGone:
	}
	_, _ = conn.Write([]byte{'\n'}) // A caller that misses the answer asks again.
}

func (c *collector) ensureCopy(request collectRequest) *containerCopy {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := request.ContainerID
	if copying := c.copies[id]; copying != nil {
		return copying
	}
	copying := &containerCopy{make(chan struct{}), make(chan struct{})}
	c.copies[id] = copying
	go func() {
		if _, err := os.Stat(request.CompleteFile); err != nil {
			copyOutput(request, copying.attached)
			_ = os.WriteFile(request.CompleteFile, nil, 0o600) // It fails if the run is forgotten.
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.copies, id)
		close(copying.complete)
	}()
	return copying
}
