package exec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/fingerprint"
)

const (
	versionTimeout = 30 * time.Second
	// probePeriod is how soon the node notices that a runtime has been installed or removed.
	probePeriod = 30 * time.Second
)

// findRuntime returns the runtime's path, or says what keeps the driver from working.
func (s Settings) findRuntime(cgroups cgroup.Tree) (string, error) {
	if os.Geteuid() != 0 {
		return "", errors.New("needs root: run the agent as root")
	}
	if err := cgroups.Check(); err != nil {
		return "", fmt.Errorf("needs cgroups, but %w", err)
	}
	names := []string{"crun", "runc"}
	problem := errors.New("needs an OCI runtime: install the package crun or runc")
	if s.Runtime != "" {
		names = []string{s.Runtime}
		problem = fmt.Errorf(`cannot find its runtime %q: install it, or correct runtime in the agent's plugin "exec" block`, s.Runtime)
	}
	for _, name := range names {
		switch path := lookPath(name); {
		case path == "":
		case filepath.Base(path) == "crun" && cgroups.Split():
			problem = errors.New("cannot use crun while the controllers are split between cgroups v1 and v2: use runc, or boot with cgroups v2 only")
		default:
			return path, nil
		}
	}
	return "", problem
}

// lookPath also tries the system's directories, which a service's PATH may lack.
func lookPath(name string) string {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		for _, dir := range filepath.SplitList(defaultPath) {
			candidates = append(candidates, filepath.Join(dir, name))
		}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil && filepath.IsAbs(path) {
			return path
		}
	}
	return ""
}

// probe returns the runtime's name and version, or says what keeps the driver from working.
func (s Settings) probe(ctx context.Context) (runtime, version string, err error) {
	runtime, err = s.findRuntime(cgroup.Host())
	if err == nil {
		version, err = runtimeVersion(ctx, runtime)
	}
	if err == nil {
		_, err = s.seccompFilter(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}}})
	}
	return filepath.Base(runtime), version, err
}

// Fingerprint implements driver.Fingerprinted.
func (d *Driver) Fingerprint(ctx context.Context) fingerprint.Layer {
	runtime, version, err := d.Settings.probe(ctx)
	if err != nil {
		return driver.Unhealthy(Name, err.Error())
	}
	attributes := map[string]string{
		"driver.exec.runtime": runtime, "driver.exec.runtime_version": version, "os.cgroups.version": "1",
		"driver.exec.pids_limit": strconv.FormatInt(d.Settings.pidsLimit(), 10),
	}
	if cgroup.Host().Unified() {
		attributes["os.cgroups.version"] = "2"
	}
	return driver.Healthy(Name, attributes)
}

// Watch implements driver.Watcher.
func (d *Driver) Watch(ctx context.Context, report func(fingerprint.Layer)) {
	if _, err := d.Settings.findRuntime(cgroup.Host()); err == nil {
		// A task meets these limits only as it runs, where nothing could name their keys.
		d.log.Info(`exec tasks are confined, and do not see the agent's files; plugin "exec" sets the limits`,
			"seccomp_profile", cmp.Or(d.Settings.SeccompProfile, "Docker's default"), "pids_limit", d.Settings.pidsLimit())
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(probePeriod):
		}
		if layer := d.Fingerprint(ctx); ctx.Err() == nil {
			report(layer)
		}
	}
}

// runtimeVersion reads a first line such as "runc version 1.1.5".
func runtimeVersion(ctx context.Context, runtime string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, runtime, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("cannot run %s --version (%w): install it again", runtime, err)
	}
	line, _, _ := strings.Cut(string(output), "\n")
	return line[strings.LastIndexByte(line, ' ')+1:], nil
}
