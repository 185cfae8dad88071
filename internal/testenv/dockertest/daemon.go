// Package dockertest gives a test a Docker daemon, images and a registry of its own.
package dockertest

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

const patience = 2 * time.Minute

// Image has busybox, and is in every daemon. A pull of it could reach only loopback.
const Image = "localhost/busybox:1"

// Daemon is a dockerd that lives until its test ends.
type Daemon struct {
	// Host is its address, for an endpoint key or DOCKER_HOST.
	Host string

	t       *testing.T
	dir     string
	command []string
	process *os.Process
	ended   chan struct{}
}

// Start starts a daemon in the namespaces of a test that testenv.Isolate has given its own.
// The wrapper, if any, is a command that enters another network namespace.
func Start(t *testing.T, wrapper ...string) *Daemon {
	t.Helper()
	if !testenv.Isolated() {
		t.Fatal("a Docker daemon changes the network that it runs in: call testenv.Isolate first")
	}
	dockerd := testenv.Program(t, "dockerd")
	testenv.Program(t, "docker")
	// The paths of sockets must be short.
	run, err := os.MkdirTemp("/run", "docker")
	must.NoError(t, err)
	d := &Daemon{t: t, dir: t.TempDir(), Host: "unix://" + run + "/socket"}
	config := filepath.Join(d.dir, "daemon.json")
	must.NoError(t, os.WriteFile(config, []byte("{}"), 0o600))
	// Older daemons write a key there, whatever their data root.
	must.NoError(t, os.MkdirAll("/etc/docker", 0o755))
	must.NoError(t, exec.Command("mount", "-t", "tmpfs", "tmpfs", "/etc/docker").Run())
	d.command = slices.Concat(wrapper, []string{
		dockerd, "--host", d.Host, "--config-file", config, "--data-root", d.dir + "/data",
		"--exec-root", run, "--pidfile", run + "/pid", "--live-restore",
	})
	t.Cleanup(d.end)
	d.Resume()
	d.Import(Image)
	return d
}

// For returns the daemon for a subtest to run commands on.
func (d *Daemon) For(t *testing.T) *Daemon { return &Daemon{Host: d.Host, t: t, dir: d.dir} }

// Resume starts the daemon again after Stop.
func (d *Daemon) Resume() {
	d.t.Helper()
	log, err := os.OpenFile(filepath.Join(d.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must.NoError(d.t, err)
	defer log.Close()
	cmd := exec.Command(d.command[0], d.command[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	must.NoError(d.t, cmd.Start())
	ended := make(chan struct{})
	d.process, d.ended = cmd.Process, ended
	go func() {
		_ = cmd.Wait() // the log tells why
		close(ended)
	}()
	for deadline := time.After(patience); ; {
		if _, err := d.Try("version"); err == nil {
			return
		}
		select {
		case <-ended:
			d.process = nil
			d.t.Fatal("dockerd ended")
		case <-deadline:
			d.t.Fatal("dockerd does not answer")
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// Stop ends the daemon. Its containers keep running.
func (d *Daemon) Stop() {
	_ = d.process.Signal(syscall.SIGTERM) // it may have ended
	select {
	case <-d.ended:
	case <-time.After(patience):
		d.t.Error("dockerd does not stop")
		_ = d.process.Kill()
	}
	d.process = nil
}

func (d *Daemon) end() {
	defer func() {
		if log, _ := os.ReadFile(filepath.Join(d.dir, "log")); d.t.Failed() {
			d.t.Logf("the end of dockerd's log:\n%s", log[max(0, len(log)-4000):])
		}
	}()
	if d.process == nil {
		d.Resume()
	}
	if left, err := d.Try("ps", "--all", "--quiet"); err == nil && left != "" {
		_, _ = d.Try(append([]string{"rm", "--force"}, strings.Fields(left)...)...) // some may be going already
	}
	d.Stop()
	_ = exec.Command("umount", "--recursive", "--lazy", d.dir+"/data").Run() // a daemon that was restarted leaves it mounted
}

// Import makes an image of busybox. Each change is a line of a Dockerfile, such as "ENV A=b".
func (d *Daemon) Import(name string, changes ...string) {
	d.t.Helper()
	args := []string{"import"}
	for _, change := range changes {
		args = append(args, "--change", change)
	}
	output, err := d.run(busyboxLayer(d.t, name), append(args, "-", name))
	must.NoError(d.t, err, must.Sprint(output))
}

// Docker runs a docker command that must succeed.
func (d *Daemon) Docker(args ...string) string {
	d.t.Helper()
	output, err := d.Try(args...)
	must.NoError(d.t, err)
	return output
}

// Try runs a docker command, and returns its output without the space around it.
func (d *Daemon) Try(args ...string) (string, error) { return d.run(nil, args) }

func (d *Daemon) run(input []byte, args []string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "docker", args...)
	cmd.Env = []string{"DOCKER_HOST=" + d.Host, "DOCKER_CONFIG=" + d.dir}
	var complaint bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaint
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("docker %v: %w: %s", args, err, &complaint)
	}
	return strings.TrimSpace(string(output)), err
}
