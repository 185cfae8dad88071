// Package probe reads what a host has. Probes of /proc, /sys and /etc take the
// root of the file system, so that tests can supply one.
package probe

import (
	"cmp"
	"fmt"
	"io/fs"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Attributes are node attributes, under Nomad's names.
type Attributes = map[string]string

const signals = "SIGABRT,SIGALRM,SIGBUS,SIGCONT,SIGFPE,SIGHUP,SIGILL,SIGINT,SIGIO,SIGIOT,SIGKILL,SIGNULL,SIGPIPE,SIGPROF," +
	"SIGQUIT,SIGSEGV,SIGSTOP,SIGSYS,SIGTERM,SIGTRAP,SIGTSTP,SIGTTIN,SIGTTOU,SIGUSR1,SIGUSR2,SIGWINCH,SIGXCPU,SIGXFSZ"

// Host describes the kernel and the operating system.
func Host(root fs.FS) (Attributes, error) {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return nil, fmt.Errorf("uname: %w", err)
	}
	attributes := Attributes{
		"kernel.name":     runtime.GOOS,
		"kernel.version":  cmp.Or(content(root, "proc/sys/kernel/osrelease"), unix.ByteSliceToString(name.Release[:])),
		"kernel.arch":     unix.ByteSliceToString(name.Machine[:]),
		"unique.hostname": unix.ByteSliceToString(name.Nodename[:]),
		"os.signals":      signals,
	}
	release := cmp.Or(content(root, "etc/os-release"), content(root, "usr/lib/os-release"))
	id, version := field(release, "ID", "="), field(release, "VERSION_ID", "=")
	switch id {
	case "debian": // Its os-release leaves out the point release.
		version = cmp.Or(content(root, "etc/debian_version"), version)
	case "rhel":
		id = "redhat"
	case "amzn":
		id = "amazon"
	case "ol":
		id = "oracle"
	}
	setIfKnown(attributes, "os.name", id)
	setIfKnown(attributes, "os.version", version)
	setIfKnown(attributes, "os.cgroups.version", cgroupsVersion(root))
	return attributes, nil
}

func cgroupsVersion(root fs.FS) string {
	if _, err := fs.Stat(root, "sys/fs/cgroup/cgroup.controllers"); err == nil {
		return "2"
	}
	if _, err := fs.Stat(root, "sys/fs/cgroup/memory"); err == nil {
		return "1"
	}
	return ""
}

// Memory returns the size of the host's memory in bytes.
func Memory(root fs.FS) (int64, error) {
	info, err := fs.ReadFile(root, "proc/meminfo")
	if err != nil {
		return 0, err
	}
	kibibytes, err := strconv.ParseInt(strings.TrimSuffix(field(string(info), "MemTotal", ":"), " kB"), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("read MemTotal in /proc/meminfo: %w", err)
	}
	return kibibytes << 10, nil
}

// content returns a file that not every host has, or nothing.
func content(root fs.FS, path string) string {
	text, _ := fs.ReadFile(root, path)
	return strings.TrimSpace(string(text))
}

// field returns the value on the first line of text that has the key.
func field(text, key, separator string) string {
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(line, separator); ok && strings.TrimSpace(name) == key {
			return strings.Trim(strings.TrimSpace(value), `"'`)
		}
	}
	return ""
}

func setIfKnown(attributes Attributes, key, value string) {
	if value != "" {
		attributes[key] = value
	}
}
