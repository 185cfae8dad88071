package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Executable is the running program, even if an upgrade has replaced its file.
func Executable() (string, error) { return "/proc/self/exe", nil }

var mayMount = sync.OnceValue(func() bool {
	return os.Geteuid() == 0 && onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		return followHostMounts()
	}) == nil
})

// InNetwork calls f on a thread in the network namespace at path. An empty path is the caller's own.
func InNetwork(path string, f func() error) error {
	if path == "" {
		return f()
	}
	inside, err := netns.GetFromPath(path)
	if err != nil {
		return fmt.Errorf("open the network namespace: %w", err)
	}
	defer inside.Close()
	return onOwnThread(func() error {
		if err := netns.Set(inside); err != nil {
			return fmt.Errorf("enter the network namespace: %w", err)
		}
		return f()
	})
}

// onOwnThread calls f on a thread that ends with it. That is never the main one, which /proc/self describes.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			done <- f()
			return
		}
		defer runtime.UnlockOSThread()
		done <- onOwnThread(f)
	}()
	return <-done
}

func separateMounts(attributes *syscall.SysProcAttr) { attributes.Cloneflags |= unix.CLONE_NEWNS }

// followHostMounts keeps this namespace's mounts from the host, and lets go of the volumes that the host unmounts.
func followHostMounts() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "") }

func (s setUp) mount() error {
	if err := followHostMounts(); err != nil {
		return fmt.Errorf("separate the mounts: %w", err)
	}
	const users = ".passwd" // ssh needs a user that it can look up
	entry := fmt.Appendf(nil, "berth:x:%d:%[1]d::/tmp:/bin/sh\n", sandboxID)
	if err := errors.Join(os.WriteFile(users, entry, 0o644), os.Chmod(users, 0o644)); err != nil {
		return err
	}
	for _, bind := range [][2]string{{users, "/etc/passwd"}, {s.ResolvConf, "/etc/resolv.conf"}, {".", "/tmp"}} {
		if _, err := os.Stat(bind[1]); bind[0] == "" || errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := unix.Mount(bind[0], bind[1], "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mount %s: %w", bind[1], err)
		}
	}
	if _, err := os.Stat("/tmp"); err != nil {
		return nil // A system so bare has no programs either, which alone need the directory's whole path.
	}
	return os.Chdir("/tmp")
}

// limitMemory bounds the address space, of which the runtime has reserved much already and never gives any back.
// A limit on data would not do: the kernel does not apply it to a mapping that replaces a reservation.
func limitMemory(memory int64) error {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0) // It only tells the kernel whom to end first.
	if !limitAddressSpace {
		return nil
	}
	var pages uint64
	statm, err := os.ReadFile("/proc/self/statm")
	if err == nil {
		_, err = fmt.Sscan(string(statm), &pages)
	}
	var limit syscall.Rlimit
	err = errors.Join(err, syscall.Getrlimit(syscall.RLIMIT_AS, &limit))
	if err != nil {
		return fmt.Errorf("limit the memory: %w", err)
	}
	most := min(limit.Cur, pages*uint64(os.Getpagesize())+2*uint64(memory))
	return syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: most, Max: most})
}

// sealProcess drops the capabilities that a user other than root may have been given, keeps the
// programs that the child starts from gaining any, and hides its memory from others of its user.
func sealProcess() error {
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	none := new([2]unix.CapUserData)
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(none)), 0)
	if errno == 0 {
		_, _, errno = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0)
	}
	// A build with cgo, which no release is, cannot reach all of its threads.
	if errno != 0 && errno != syscall.ENOTSUP {
		return fmt.Errorf("give up privileges: %w", errno)
	}
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}
