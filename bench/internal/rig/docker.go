//go:build linux

package rig

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Image has a static busybox as /busybox. A pull of it could reach only loopback.
const Image = "localhost/busybox:1"

// DockerHost is in the private /run of Isolate.
const DockerHost = "unix:///run/docker.sock"

// StartDocker starts a daemon that has Image, at DockerHost. It ends with the cluster.
func (c *Cluster) StartDocker(ctx context.Context, busybox string) error {
	if os.Getenv(stageVariable) == "" {
		return errors.New("a Docker daemon changes the network that it runs in: call Isolate first")
	}
	layer, err := layerOf(busybox)
	if err != nil {
		return err
	}
	// This hides the host's settings, and older daemons write a key there.
	if err := errors.Join(os.MkdirAll("/etc/docker", 0o755), syscall.Mount("tmpfs", "/etc/docker", "tmpfs", 0, "")); err != nil {
		return err
	}
	data := filepath.Join(c.Dir, "docker")
	daemon := Command(context.WithoutCancel(ctx), "dockerd", "--host", DockerHost, "--data-root", data)
	if err := daemon.Start(); err != nil {
		return err
	}
	c.stopDocker = func() {
		_ = daemon.Process.Signal(syscall.SIGTERM) // it may have ended
		_ = daemon.Wait()
		_ = syscall.Unmount(data, syscall.MNT_DETACH) // it usually does that itself
	}
	return Retry(ctx, func() error {
		load := Command(ctx, "docker", "--host", DockerHost, "import", "-", Image)
		load.Stdin = bytes.NewReader(layer)
		if output, err := load.CombinedOutput(); err != nil {
			return fmt.Errorf("docker import: %w: %s", err, output)
		}
		return nil
	})
}

func layerOf(busybox string) ([]byte, error) {
	program, err := os.ReadFile(busybox)
	if err != nil {
		return nil, err
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	if err := archive.WriteHeader(&tar.Header{Name: "busybox", Mode: 0o755, Size: int64(len(program))}); err != nil {
		return nil, err
	}
	_, err = archive.Write(program)
	err = errors.Join(err, archive.Close())
	return layer.Bytes(), err
}
