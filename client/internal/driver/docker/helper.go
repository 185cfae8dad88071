package docker

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"
)

const (
	// helperImage is empty. It is made on the node, and never pulled.
	helperImage = "berth-network-door:1"
	// helperLabel marks a helper's container.
	helperLabel = "berth.door"
	// helperVariable makes a process a helper, and names the socket to dial.
	helperVariable = "BERTH_NETWORK_DOOR"
	helperSocket   = "door"
	// helperEntered is a helper's answer if all went well. Any other is an error.
	helperEntered = "entered"
)

// A helper container lets a container into a network namespace that Docker did not make.
//
// Docker can put a container only in the namespace of another container's process.
// The helper is such a process: Berth's own program, in a container of its own, which
// is handed the namespace over a socket and moves itself there. It is needed only
// while the task's container starts, so a running task costs no extra process. It
// exits when the socket closes, and so does not outlive an agent that dies.
type helper struct {
	*Driver
	id   string
	conn *net.UnixConn
}

func (h *helper) networkMode() container.NetworkMode {
	return container.NetworkMode("container:" + h.id)
}

func (h *helper) close(ctx context.Context) {
	if h.conn != nil {
		h.conn.Close()
	} else if err := h.remove(ctx, h.id); err != nil && ctx.Err() == nil {
		h.config.Log.Warn("cannot remove a container yet", "container", h.id, "error", err)
	}
}

// openHelper returns once the helper is in the namespace. A container that joins it takes its hostname too.
func (r *run) openHelper(ctx context.Context, namespace, hostname string) (*helper, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	listener, err := listenIn(r.filesDir(), helperSocket)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	h := &helper{Driver: r.Driver}
	h.id, err = r.createHelper(ctx, hostname)
	if err != nil {
		return nil, err
	}
	_, err = r.engine.api(ctx).ContainerStart(ctx, h.id, client.ContainerStartOptions{})
	if err == nil {
		go func() {
			if r.await(ctx, h.id, container.WaitConditionNotRunning) == nil {
				listener.Close()
			}
		}()
		context.AfterFunc(ctx, func() { listener.Close() })
		h.conn, err = handOver(listener, namespace)
	}
	if err != nil {
		h.close(context.WithoutCancel(ctx))
		return nil, err
	}
	return h, nil
}

// socketIn goes through an open directory, because a socket's address holds only 108 bytes.
func socketIn(dir *os.File, name string) *net.UnixAddr {
	return &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)}
}

func listenIn(dir, name string) (*net.UnixListener, error) {
	path := filepath.Join(dir, name)
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.RemoveAll(path)); err != nil {
		return nil, err
	}
	opened, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	listener, err := net.ListenUnix("unix", socketIn(opened, name))
	if err == nil {
		listener.SetUnlinkOnClose(false)
	}
	return listener, err
}

func handOver(listener *net.UnixListener, namespace string) (*net.UnixConn, error) {
	file, err := os.Open(namespace)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	conn, err := listener.AcceptUnix()
	if err != nil {
		return nil, errors.New("the container that opens it did not answer: see the Docker daemon's log")
	}
	var answer []byte
	err = conn.SetDeadline(time.Now().Add(requestTimeout))
	if err == nil {
		_, _, err = conn.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(file.Fd())), nil)
	}
	if err == nil {
		answer, err = io.ReadAll(conn)
	}
	if err == nil && string(answer) != helperEntered {
		err = fmt.Errorf("the container that opens it failed: %s", answer)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (r *run) createHelper(ctx context.Context, hostname string) (string, error) {
	mounts, err := programMounts()
	if err != nil {
		return "", fmt.Errorf("find Berth's own program: %w", err)
	}
	image, err := r.emptyImage(ctx)
	if err != nil {
		return "", fmt.Errorf("make the image %s: %w", helperImage, err)
	}
	labels := r.labels()
	labels[helperLabel] = "true"
	socket := mount.Mount{Type: mount.TypeBind, Source: filepath.Join(r.filesDir(), helperSocket), Target: "/" + helperSocket}
	request := client.ContainerCreateOptions{
		Config: &container.Config{
			Image: image, Entrypoint: []string{"/berth"}, Env: []string{helperVariable + "=/" + helperSocket},
			Hostname: hostname, NetworkDisabled: true, Labels: labels,
		},
		HostConfig: &container.HostConfig{
			Mounts:      append(mounts, socket),
			NetworkMode: "none", IpcMode: "none", AutoRemove: true, ReadonlyRootfs: true, LogConfig: container.LogConfig{Type: "none"},
			CapDrop: []string{"ALL"}, CapAdd: []string{"SYS_ADMIN", "DAC_OVERRIDE"},
			SecurityOpt: []string{"apparmor=unconfined", "label=disable"},
		},
	}
	created, err := r.engine.api(ctx).ContainerCreate(ctx, request)
	return created.ID, err
}

// emptyImage returns the ID of the helper's image. Its name proves nothing: a task's
// pull can give that to another image, whose health check would run with the helper's rights.
func (d *Driver) emptyImage(ctx context.Context) (id string, err error) {
	d.importing.Lock()
	defer d.importing.Unlock()
	emptyTar := make([]byte, 1024)
	found, err := d.engine.api(ctx).ImageInspect(ctx, helperImage)
	if err != nil && !errdefs.IsNotFound(err) {
		return "", err
	}
	if c := found.Config; slices.Equal(found.RootFS.Layers, []string{fmt.Sprintf("sha256:%x", sha256.Sum256(emptyTar))}) &&
		(c == nil || len(c.Env)+len(c.Cmd)+len(c.Volumes) == 0 && c.User+c.WorkingDir == "" && c.Healthcheck == nil) {
		return found.ID, nil
	}
	source := client.ImageImportSource{Source: bytes.NewReader(emptyTar), SourceName: "-"}
	messages, err := d.engine.api(ctx).ImageImport(ctx, source, helperImage, client.ImageImportOptions{})
	if err != nil {
		return "", err
	}
	err = readMessages(messages, func(message *jsonstream.Message) { id = cmp.Or(message.Status, id) }) // the last is the ID
	return id, err
}

// programMounts shows this program at /berth, and the host's libraries if it was built to need them.
func programMounts() ([]mount.Mount, error) {
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	program, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	mounts := []mount.Mount{{Type: mount.TypeBind, Source: path, Target: "/berth", ReadOnly: true}}
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		for _, dir := range []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store"} {
			if _, err := os.Stat(dir); err == nil {
				mounts = append(mounts, mount.Mount{Type: mount.TypeBind, Source: dir, Target: dir, ReadOnly: true})
			}
		}
	}
	return mounts, nil
}
