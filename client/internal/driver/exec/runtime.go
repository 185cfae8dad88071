package exec

import (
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

	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/fingerprint"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const versionTimeout = 30 * time.Second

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

// Fingerprint says whether the driver can run tasks now, and if not, how to mend that.
func (d *Driver) Fingerprint(ctx context.Context) fingerprint.Layer {
	cgroups := cgroup.Host()
	runtime, err := d.Settings.findRuntime(cgroups)
	var version string
	if err == nil {
		version, err = runtimeVersion(ctx, runtime)
	}
	if err == nil {
		_, err = d.Settings.seccompFilter(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}}})
	}
	if err != nil {
		return fingerprint.Layer{Drivers: map[string]structs.DriverInfo{Name: {HealthDescription: err.Error()}}}
	}
	attributes := map[string]string{
		"driver.exec": "1", "driver.exec.runtime": filepath.Base(runtime), "driver.exec.runtime_version": version, "os.cgroups.version": "1",
		"driver.exec.pids_limit": strconv.FormatInt(d.Settings.pidsLimit(), 10),
	}
	if cgroups.Unified() {
		attributes["os.cgroups.version"] = "2"
	}
	info := structs.DriverInfo{Detected: true, Healthy: true, HealthDescription: "Healthy", Attributes: map[string]string{"driver.exec": "true"}}
	return fingerprint.Layer{Attributes: attributes, Drivers: map[string]structs.DriverInfo{Name: info}}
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
