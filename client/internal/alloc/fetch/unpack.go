package fetch

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/berth-scheduler/berth/internal/spec/artifact"
)

const (
	// maxPath is Linux's limit, for a name and for a link's target. os.Root has none.
	maxPath = 4096
	// maxZstdWindow is what the zstd program allows unless it is told otherwise.
	maxZstdWindow = 128 << 20
)

// unpacker writes an archive's entries into a tree, within the limits.
type unpacker struct {
	tree         *os.Root
	bytes, files quota
	implied      map[string]bool // directories that were counted, and may yet have an entry
}

// unpack gives name to a file that is compressed without being an archive.
func unpack(file *os.File, packing artifact.Packing, name string, limits Limits, tree *os.Root) error {
	u := &unpacker{
		tree: tree, implied: map[string]bool{},
		bytes: quota{left: limits.UnpackedBytes,
			exceeded: beyondLimit(fmt.Sprintf("it unpacks to more than %d bytes", limits.UnpackedBytes), "decompression_size_limit")},
		files: quota{left: limits.UnpackedFiles,
			exceeded: beyondLimit(fmt.Sprintf("it holds more than %d files", limits.UnpackedFiles), "decompression_file_count_limit")},
	}
	if err := u.unpack(file, packing, name); err != nil {
		return fmt.Errorf("unpack it: %w", err)
	}
	return nil
}

func (u *unpacker) unpack(file *os.File, packing artifact.Packing, name string) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if packing.Archive == artifact.Zip {
		return u.zip(file, size)
	}
	plain, err := decompress(bufio.NewReader(io.NewSectionReader(file, 0, size)), packing.Compression)
	if err != nil {
		return err
	}
	defer plain.Close()
	if packing.Archive == artifact.Tar {
		return u.tar(plain)
	}
	return u.add(name, 0o644, plain)
}

func decompress(packed io.Reader, compression string) (io.ReadCloser, error) {
	switch compression {
	case artifact.Gzip:
		return gzip.NewReader(packed)
	case artifact.Bzip2:
		return io.NopCloser(bzip2.NewReader(packed)), nil
	case artifact.XZ:
		plain, err := xz.NewReader(packed)
		return io.NopCloser(plain), err
	case artifact.Zstd:
		plain, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(packed), nil
}

func (u *unpacker) tar(plain io.Reader) error {
	archive := tar.NewReader(plain)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The compression's own checksum comes last.
			u.bytes.w = io.Discard
			_, err = io.Copy(&u.bytes, plain)
			return err
		} else if err != nil {
			return err
		}
		switch mode := header.FileInfo().Mode(); header.Typeflag {
		case tar.TypeXGlobalHeader:
			err = u.files.spend(1)
		case tar.TypeLink:
			err = u.addCopy(header.Name, header.Linkname)
		case tar.TypeSymlink:
			err = u.add(header.Name, mode, strings.NewReader(header.Linkname))
		default:
			err = u.add(header.Name, mode, archive)
		}
		if err != nil {
			return err
		}
	}
}

func (u *unpacker) zip(file io.ReaderAt, size int64) error {
	archive, err := zip.NewReader(file, size)
	if err != nil {
		return err
	}
	for _, member := range archive.File {
		content, err := member.Open()
		if err != nil {
			return err
		}
		if err := errors.Join(u.add(member.Name, member.Mode(), content), content.Close()); err != nil {
			return err
		}
	}
	return nil
}

// addCopy stands in for a hard link. original names an earlier entry, as add read it.
func (u *unpacker) addCopy(name, original string) error {
	file, err := u.tree.Open(strings.TrimLeft(original, "/"))
	if err != nil {
		return fmt.Errorf("the link %q to %q does not stay inside the artifact", name, original)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return u.add(name, info.Mode(), file)
}

// addImplied makes the directories that have no entry of their own. They count as files, since one name can imply thousands.
func (u *unpacker) addImplied(dir string) error {
	if _, err := u.tree.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == "." {
		return err
	}
	if err := u.addImplied(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := u.files.spend(1); err != nil {
		return err
	}
	u.implied[dir] = true
	return u.tree.Mkdir(dir, 0o700)
}

func checkLength(name string) error {
	if len(name) > maxPath {
		return fmt.Errorf("the path that starts %.60q is longer than %d bytes", name, maxPath)
	}
	return nil
}

// add takes a link's target as its content. It drops owners and the setuid, setgid and sticky bits.
func (u *unpacker) add(name string, mode fs.FileMode, content io.Reader) error {
	// As tar and unzip do, it takes an absolute name for a relative one.
	clean := filepath.Clean(strings.TrimLeft(name, "/"))
	if u.implied[clean] {
		delete(u.implied, clean)
	} else if err := u.files.spend(1); err != nil {
		return err
	}
	if !filepath.IsLocal(clean) {
		return fmt.Errorf("the entry %q leads out of the artifact", name)
	}
	if err := checkLength(clean); err != nil {
		return err
	}
	if err := u.addImplied(filepath.Dir(clean)); err != nil {
		return err
	}
	if mode.IsDir() {
		if info, err := u.tree.Stat(clean); err == nil && info.IsDir() {
			return nil
		}
		return u.tree.Mkdir(clean, 0o700)
	}
	if err := u.tree.Remove(clean); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch mode.Type() {
	case fs.ModeSymlink:
		target, err := io.ReadAll(io.LimitReader(content, maxPath))
		if err != nil {
			return err
		}
		return u.tree.Symlink(string(target), clean)
	case 0:
		file, err := u.tree.OpenFile(clean, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		u.bytes.w = file
		_, err = io.Copy(&u.bytes, content)
		return errors.Join(err, file.Chmod(mode.Perm()|0o400), file.Close())
	}
	return fmt.Errorf("the entry %q is neither a file, a directory nor a link", name)
}
