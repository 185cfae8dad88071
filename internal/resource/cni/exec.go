package cni

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
)

// Exec runs plugins for libcni. Each gets its own process group, so a
// terminal's Ctrl-C does not cut it short and a timeout ends its helpers too.
type Exec struct {
	version.PluginDecoder
	// Lock, if set, is inherited by the plugin, which so keeps a flock on it
	// even if the agent dies first.
	Lock *os.File
}

// FindInPath returns the first file of the plugin's name in dirs.
func (e *Exec) FindInPath(plugin string, dirs []string) (string, error) {
	return invoke.FindInPath(plugin, dirs)
}

// ExecPlugin returns the plugin's standard output. Its own errors are *types.Error.
func (e *Exec) ExecPlugin(ctx context.Context, path string, stdin []byte, env []string) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	cmd := e.Command(ctx, path)
	cmd.Env = env
	cmd.Stdin = bytes.NewReader(stdin)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	err := cmd.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) { // The latter: it succeeded and left a daemon.
		return stdout.Bytes(), nil
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("it did not answer in time: %w", ctx.Err())
	}
	if refusal := new(types.Error); json.Unmarshal(stdout.Bytes(), refusal) == nil && refusal.Msg != "" {
		return nil, refusal
	}
	if said := cmp.Or(strings.TrimSpace(stderr.String()), strings.TrimSpace(stdout.String())); said != "" {
		return nil, fmt.Errorf("%w: %.500s", err, said)
	}
	return nil, err
}

// Command prepares a run of the plugin at path.
func (e *Exec) Command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second
	if e.Lock != nil {
		cmd.ExtraFiles = []*os.File{e.Lock}
	}
	return cmd
}
