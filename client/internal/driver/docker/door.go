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
	// doorImage is empty. It is made on the node, and never pulled.
	doorImage = "berth-network-door:1"
	// doorLabel marks a door's container.
	doorLabel = "berth.door"
	// doorVariable makes a process a door, and names the socket to dial.
	doorVariable = "BERTH_NETWORK_DOOR"
	doorSocket   = "door"
	// doorEntered is a door's answer if all went well. Any other is an error.
	doorEntered = "entered"
)

// A door lets a container into a network namespace that Docker did not make.
//
// Docker can put a container only in the namespace of another container's process.
// The door is such a process: Berth's own program, in a container of its own, which
// is handed the namespace over a socket and moves itself there. It is needed only
// while the task's container starts, so a running task costs no extra process. It
// exits when the socket closes, and so does not outlive an agent that dies.
type door struct {
	*Driver
	id   string
	conn *net.UnixConn
}

func (d *door) networkMode() container.NetworkMode { return container.NetworkMode("container:" + d.id) }

func (d *door) close(ctx context.Context) {
	if d.conn != nil {
		d.conn.Close()
	} else if err := d.remove(ctx, d.id); err != nil && ctx.Err() == nil {
		d.config.Log.Warn("cannot remove a container yet", "container", d.id, "error", err)
	}
}

// openDoor returns once the door is in the namespace. Who goes through takes its hostname too.
func (r *run) openDoor(ctx context.Context, namespace, hostname string) (*door, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	listener, err := listenIn(r.filesDir(), doorSocket)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	d := &door{Driver: r.Driver}
	d.id, err = r.createDoor(ctx, hostname)
	if err != nil {
		return nil, err
	}
	_, err = r.engine.api(ctx).ContainerStart(ctx, d.id, client.ContainerStartOptions{})
	if err == nil {
		go func() {
			if r.await(ctx, d.id, container.WaitConditionNotRunning) == nil {
				listener.Close()
			}
		}()
		context.AfterFunc(ctx, func() { listener.Close() })
		d.conn, err = handOver(listener, namespace)
	}
	if err != nil {
		d.close(context.WithoutCancel(ctx))
		return nil, err
	}
	return d, nil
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
	if err == nil && string(answer) != doorEntered {
		err = fmt.Errorf("the container that opens it failed: %s", answer)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (r *run) createDoor(ctx context.Context, hostname string) (string, error) {
	mounts, err := programMounts()
	if err != nil {
		return "", fmt.Errorf("find Berth's own program: %w", err)
	}
	image, err := r.emptyImage(ctx)
	if err != nil {
		return "", fmt.Errorf("make the image %s: %w", doorImage, err)
	}
	labels := r.labels()
	labels[doorLabel] = "true"
	request := client.ContainerCreateOptions{
		Config: &container.Config{
			Image: image, Entrypoint: []string{"/berth"}, Env: []string{doorVariable + "=/" + doorSocket},
			Hostname: hostname, NetworkDisabled: true, Labels: labels,
		},
		HostConfig: &container.HostConfig{
			Mounts:      append(mounts, mount.Mount{Type: mount.TypeBind, Source: filepath.Join(r.filesDir(), doorSocket), Target: "/" + doorSocket}),
			NetworkMode: "none", IpcMode: "none", AutoRemove: true, ReadonlyRootfs: true, LogConfig: container.LogConfig{Type: "none"},
			CapDrop: []string{"ALL"}, CapAdd: []string{"SYS_ADMIN", "DAC_OVERRIDE"},
			SecurityOpt: []string{"apparmor=unconfined", "label=disable"},
		},
	}
	created, err := r.engine.api(ctx).ContainerCreate(ctx, request)
	return created.ID, err
}

// emptyImage returns the ID of the door's image. Its name proves nothing: a task's
// pull can give that to another image, whose health check would run with the door's rights.
func (d *Driver) emptyImage(ctx context.Context) (id string, err error) {
	d.importing.Lock()
	defer d.importing.Unlock()
	emptyTar := make([]byte, 1024)
	found, err := d.engine.api(ctx).ImageInspect(ctx, doorImage)
	if err != nil && !errdefs.IsNotFound(err) {
		return "", err
	}
	if c := found.Config; slices.Equal(found.RootFS.Layers, []string{fmt.Sprintf("sha256:%x", sha256.Sum256(emptyTar))}) &&
		(c == nil || len(c.Env)+len(c.Cmd)+len(c.Volumes) == 0 && c.User+c.WorkingDir == "" && c.Healthcheck == nil) {
		return found.ID, nil
	}
	messages, err := d.engine.api(ctx).ImageImport(ctx, client.ImageImportSource{Source: bytes.NewReader(emptyTar), SourceName: "-"}, doorImage, client.ImageImportOptions{})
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
