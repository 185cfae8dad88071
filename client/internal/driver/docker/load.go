package docker

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

const (
	// loadedRepository holds the images from archives. No registry can have that domain, so no pull can set its tags.
	loadedRepository = "berth.invalid/loaded"
	manifestFile     = "manifest.json"
	// maxWindow bounds the memory for unpacking an archive.
	maxWindow = 128 * mebibyte
)

// namingFiles are the parts of an archive from which a daemon takes names.
var namingFiles = []string{manifestFile, "repositories", "index.json", "oci-layout"}

// savedImage is an entry of an archive's manifest.
type savedImage struct {
	Config           string
	RepoTags, Layers []string
}

// archive is a task's file of images. Its own names never reach the daemon, where they would be every namespace's.
type archive struct {
	*os.File
	path  string
	image dockerconf.Image
	// tag is the image's name in the daemon. It follows from the namespace and the content.
	tag string
}

func openArchive(task *driver.Task, config *dockerconf.Task) (*archive, error) {
	file, err := openRegular(task.AllocDir, filepath.Join(task.Name, "local", config.Load))
	if err != nil {
		return nil, fmt.Errorf("load names an archive in the task's local directory: %w", err)
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q ", task.Namespace, config.Image.Name)
	_, err = io.Copy(hash, file)
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("read %s: %w", config.Load, err)
	}
	return &archive{file, config.Load, config.Image, fmt.Sprintf("%s:%x", loadedRepository, hash.Sum(nil))}, nil
}

func (a *archive) load(ctx context.Context, engine *engine) error {
	reader, writer := io.Pipe()
	rewritten := make(chan error)
	go func() {
		err := a.rewrite(ctx, writer)
		writer.CloseWithError(err)
		rewritten <- err
	}()
	messages, err := engine.api(ctx).ImageLoad(ctx, reader)
	if err == nil {
		err = readMessages(messages, nil)
	}
	reader.Close()
	if cause := <-rewritten; !errors.Is(cause, io.ErrClosedPipe) {
		err = cmp.Or(cause, err)
	}
	if err != nil {
		return fmt.Errorf("load the image from %s: %w", a.path, err)
	}
	return nil
}

// rewrite copies the archive with a manifest of the one image. That comes last, so no entry can replace it.
func (a *archive) rewrite(ctx context.Context, to io.Writer) error {
	plain, err := decompress(ctx, a.File)
	if err != nil {
		return err
	}
	defer plain.Close()
	in, out := tar.NewReader(plain), tar.NewWriter(to)
	var images []savedImage
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		switch name := path.Join("/", header.Name)[1:]; {
		case name == manifestFile:
			err = json.NewDecoder(io.LimitReader(in, mebibyte)).Decode(&images)
		case !slices.Contains(namingFiles, name):
			err = out.WriteHeader(header)
			if err == nil {
				_, err = io.Copy(out, in) //nolint:gosec // the daemon would unpack as much
			}
		}
		if err != nil {
			return fmt.Errorf("%.100s: %w", header.Name, err)
		}
	}
	i := slices.IndexFunc(images, a.isWanted)
	if i < 0 {
		return fmt.Errorf("its %s does not have the image %s: check the name and its tag, and make the archive with docker save",
			manifestFile, a.image.Name)
	}
	images[i].RepoTags = []string{a.tag}
	manifest, err := json.Marshal(images[i : i+1])
	if err == nil {
		err = out.WriteHeader(&tar.Header{Name: manifestFile, Mode: 0o644, Size: int64(len(manifest))})
	}
	if err == nil {
		_, err = out.Write(manifest)
	}
	return cmp.Or(err, out.Close())
}

// isWanted goes by an image's names, or by its ID, after which its config is named.
func (a *archive) isWanted(saved savedImage) bool {
	configName := path.Base(saved.Config)
	id := configName[:min(64, len(configName))]
	return slices.ContainsFunc(append(saved.RepoTags, id), func(name string) bool {
		var image dockerconf.Image
		return image.UnmarshalText([]byte(name)) == nil && image.Name == a.image.Name
	})
}

// decompress reads the formats that docker load does.
func decompress(ctx context.Context, file io.Reader) (io.ReadCloser, error) {
	packed := bufio.NewReader(file)
	start, _ := packed.Peek(6) // a shorter file is no archive
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return gzip.NewReader(packed)
	case bytes.HasPrefix(start, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(packed)), nil
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		plain, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		// Docker needs this program too. Unlike the libraries, it can bound its memory.
		reader, writer := io.Pipe()
		xz := exec.CommandContext(ctx, "xz", "--decompress", fmt.Sprint("--memlimit-decompress=", maxWindow))
		xz.Stdin, xz.Stdout = packed, writer
		go func() {
			if err := xz.Run(); err != nil {
				writer.CloseWithError(fmt.Errorf("unpack it with xz: %w", err))
			}
			writer.Close()
		}()
		return reader, nil
	}
	return io.NopCloser(packed), nil
}
