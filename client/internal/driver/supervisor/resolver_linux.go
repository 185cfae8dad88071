package supervisor

import (
	"log"
	"maps"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// resolverPause is the time between looks at the host's resolv.conf.
const resolverPause = 500 * time.Millisecond

// holdMounts keeps the mount namespace of an entry of /proc open for restoreResolvConf.
func (p *process) holdMounts(entry string) {
	var err error
	p.mounts, err = os.Open("/proc/" + entry + "/ns/mnt")
	if err != nil {
		log.Printf("cannot open the mount namespace of process %d: %v", p.id.PID, err)
	}
}

// holdResolvConf keeps a run's own resolv.conf open, since tasks may later put something else at its path. It needs r locked.
func (t *table) holdResolvConf(r *run, path string) {
	if path == "" {
		return
	}
	var err error
	r.resolvConf, err = os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		log.Printf("cannot open the DNS settings of run %s: %v", r.id, err)
		return
	}
	t.resolving.Do(func() { go t.keepResolvConfs() })
}

// keepResolvConfs gives tasks their own resolv.conf back whenever the host's has been replaced, as
// NetworkManager and dhclient do. The kernel then drops what is mounted on it in other namespaces.
func (t *table) keepResolvConfs() {
	var last os.FileInfo
	for range time.Tick(resolverPause) {
		host, err := os.Stat(resolvConf)
		if err != nil || last != nil && os.SameFile(last, host) && last.ModTime().Equal(host.ModTime()) {
			continue
		}
		last = host
		t.mu.Lock()
		runs := slices.Collect(maps.Values(t.runs))
		t.mu.Unlock()
		for _, r := range runs {
			if err := r.restoreResolvConf(host); err != nil {
				log.Printf("cannot restore the DNS settings of run %s: %v", r.id, err)
			}
		}
	}
}

// restoreResolvConf does nothing unless the task sees the host's file, or none.
func (r *run) restoreResolvConf(host os.FileInfo) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spec == nil || r.resolvConf == nil || r.process.mounts == nil {
		return nil
	}
	own, err := unix.OpenTree(int(r.resolvConf.Fd()), "", unix.AT_EMPTY_PATH|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(own)
	if r.spec.Container != nil {
		if err := unix.MountSetattr(own, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return err
		}
	}
	return inMountNamespace(r.process.mounts, func() error {
		if seen, err := os.Stat(resolvConf); err == nil && !os.SameFile(seen, host) {
			return nil
		}
		return unix.MoveMount(own, "", unix.AT_FDCWD, resolvConf, unix.MOVE_MOUNT_F_EMPTY_PATH)
	})
}

func inMountNamespace(namespace *os.File, f func() error) error {
	result := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends here.
		runtime.LockOSThread()
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil {
			err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)
		}
		if err == nil {
			err = f()
		}
		result <- err
	}()
	return <-result
}
