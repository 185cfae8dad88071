package supervisor

import (
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
)

const resolvConf = "/etc/resolv.conf"

// process is a child of the supervisor.
type process struct {
	id     processID
	handle *os.Process
	// mounts is the mount namespace that was made for it, if one was. The process may have left that since.
	mounts *os.File
}

// startProcess starts a session. With tty, the first of the streams is its terminal.
func startProcess(spec *Spec, mark uint64, streams []*os.File, tty bool) (*process, error) {
	attributes := &os.ProcAttr{
		Dir: spec.Dir, Env: append([]string{}, spec.Env...), Files: streams,
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: tty},
	}
	if user := spec.User; user != nil {
		attributes.Sys.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups}
	}

	var p *process
	result := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends here with its namespaces.
		runtime.LockOSThread()
		err := enterNamespaces(spec)
		if err == nil {
			p, err = startInCgroup(mark, spec, attributes)
		}
		if err == nil && spec.ResolvConf != "" {
			p.holdMounts("thread-self")
		}
		result <- err
	}()
	if err := <-result; err != nil {
		return nil, err
	}
	return p, nil
}

// startInCgroup needs a thread that ends afterwards. A process that it cannot start in its group, the agent moves there.
func startInCgroup(mark uint64, spec *Spec, attributes *os.ProcAttr) (*process, error) {
	switch tree := cgroup.Host(); {
	case spec.Cgroup == "":
	case !tree.Unified():
		_ = tree.AddThisThread(spec.Cgroup)
	default:
		dir, err := os.Open(tree.Dirs(spec.Cgroup)[0])
		if err != nil {
			break
		}
		defer dir.Close()
		attributes.Sys.UseCgroupFD, attributes.Sys.CgroupFD = true, int(dir.Fd())
		if p, err := startMarked(mark, spec, attributes); err == nil {
			return p, nil
		}
		attributes.Sys.UseCgroupFD = false // It takes Linux 5.7.
	}
	return startMarked(mark, spec, attributes)
}

// enterNamespaces moves the calling thread to where the process starts.
func enterNamespaces(spec *Spec) error {
	if spec.NetworkNamespace != "" {
		namespace, err := os.Open(spec.NetworkNamespace)
		if err != nil {
			return fmt.Errorf("open the network namespace: %w", err)
		}
		defer namespace.Close()
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the network namespace %s: %w", spec.NetworkNamespace, err)
		}
	}
	if spec.ResolvConf == "" {
		return nil
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("a task's own DNS settings need a mount namespace (%w): "+
			"run the agent as root, or remove the dns block", err)
	}
	// The host's mounts still reach the task, and the task's never reach the host.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detach the task's mounts from the host's: %w", err)
	}
	if err := coverResolvConf(spec.ResolvConf); err != nil {
		return fmt.Errorf("mount the task's DNS settings on %s, which must exist on the host: %w", resolvConf, err)
	}
	// glibc's module for systemd-resolved would ask the host's daemon in place of these servers. Most hosts lack the socket.
	_ = unix.Mount(os.DevNull, "/run/systemd/resolve/io.systemd.Resolve", "", unix.MS_BIND, "")
	return nil
}

// coverResolvConf mounts on a symbolic link itself. systemd-resolved replaces the link's target
// whenever its settings change, and the kernel drops what is mounted on a file that is replaced.
func coverResolvConf(own string) error {
	link, err := unix.Open(resolvConf, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(link)
	if unix.Mount(own, fmt.Sprint("/proc/thread-self/fd/", link), "", unix.MS_BIND, "") == nil {
		return nil
	}
	return unix.Mount(own, resolvConf, "", unix.MS_BIND, "")
}

func (p *process) signal(signal syscall.Signal) {
	if err := p.handle.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		log.Printf("cannot signal process %d: %v", p.id.PID, err)
	}
}

// awaitExit leaves the process unreaped, so that its ID, which is also its
// session's, is not reused while its descendants are sought.
func (p *process) awaitExit() {
	var info unix.Siginfo
	for {
		err := unix.Waitid(unix.P_PID, p.id.PID, &info, unix.WEXITED|unix.WNOWAIT, nil)
		if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// reap collects the exit status.
func (p *process) reap() driver.Exit {
	defer children.release(p.id)
	defer p.mounts.Close()
	state, err := p.handle.Wait()
	if err != nil {
		log.Printf("cannot wait for process %d: %v", p.id.PID, err)
		return driver.Exit{Lost: true}
	}
	status := state.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return driver.Exit{Code: 128 + int(status.Signal()), Signal: int(status.Signal())}
	}
	return driver.Exit{Code: status.ExitStatus()}
}
