// Package snapshot reads and writes the archives of `operator snapshot`.
//
// An archive is a gzipped tar of meta.json, state.bin and SHA256SUMS. Nomad's
// have the same outer form, so its CLI can save one of Berth's and check it.
package snapshot

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	metaName  = "meta.json"
	stateName = "state.bin"
	sumsName  = "SHA256SUMS"
	// maxSmallFile bounds the files other than the state.
	maxSmallFile = 1 << 16
)

// Meta describes a saved state.
type Meta struct {
	Version      int // of this description
	Index        uint64
	Term         uint64
	Size         int64
	BerthVersion string
}

// Spool runs write into a nameless file in dir, and returns that rewound, with its size.
func Spool(dir string, write func(io.Writer) error) (*os.File, int64, error) {
	file, err := os.CreateTemp(dir, "spool-")
	if err != nil {
		return nil, 0, err
	}
	err = errors.Join(os.Remove(file.Name()), write(file))
	size, errSize := file.Seek(0, io.SeekCurrent)
	_, errRewind := file.Seek(0, io.SeekStart)
	err = errors.Join(err, errSize, errRewind)
	if err != nil {
		file.Close()
		return nil, 0, err
	}
	return file, size, nil
}

// Write archives a state. tar needs its size first, so it passes through a file in dir.
func Write(w io.Writer, saved *state.Snapshot, meta Meta, dir string) error {
	file, size, err := Spool(dir, saved.Save)
	if err != nil {
		return err
	}
	defer file.Close()
	meta.Version, meta.Index, meta.Size = 1, saved.Index(), size
	described, err := json.Marshal(meta)
	if err != nil {
		return err
	}

	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	var sums bytes.Buffer
	add := func(name string, size int64, content io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: size}); err != nil {
			return err
		}
		hash := sha256.New()
		_, err := io.Copy(io.MultiWriter(archive, hash), content)
		fmt.Fprintf(&sums, "%x  %s\n", hash.Sum(nil), name)
		return err
	}
	if err := errors.Join(add(metaName, int64(len(described)), bytes.NewReader(described)), add(stateName, size, file)); err != nil {
		return err
	}
	return errors.Join(add(sumsName, int64(sums.Len()), bytes.NewBufferString(sums.String())), archive.Close(), compressed.Close())
}

// Read checks an archive whole, and only then decodes its state, which passes
// through a file in dir ("" for the system's temporary directory).
func Read(r io.Reader, dir string) (*state.Store, Meta, error) {
	var meta Meta
	file, _, err := Spool(dir, func(w io.Writer) error { return unpack(r, &meta, w) })
	if _, local := errors.AsType[*fs.PathError](err); local { // such as a full disk
		return nil, meta, err
	} else if err != nil {
		return nil, meta, damaged(err)
	}
	defer file.Close()
	store := state.New()
	return store, meta, store.Restore(file)
}

func damaged(cause error) error {
	return fmt.Errorf("the snapshot is damaged, or is not one: %w", cause)
}

func unpack(r io.Reader, meta *Meta, saved io.Writer) error {
	compressed, err := gzip.NewReader(r)
	if err != nil {
		return err
	}
	archive := tar.NewReader(compressed)
	var described, listed, sums bytes.Buffer
	for _, part := range []struct {
		name string
		into io.Writer
	}{{metaName, &described}, {stateName, saved}, {sumsName, &listed}} {
		header, err := archive.Next()
		if err != nil {
			return fmt.Errorf("looking for %s: %w", part.name, err)
		}
		if header.Name != part.name || part.name != stateName && header.Size > maxSmallFile {
			return fmt.Errorf("it has %q where %s belongs", header.Name, part.name)
		}
		hash := sha256.New()
		if _, err := io.Copy(io.MultiWriter(part.into, hash), archive); err != nil {
			return err
		}
		if line := fmt.Sprintf("%x  %s\n", hash.Sum(nil), part.name); part.name != sumsName {
			sums.WriteString(line)
		}
	}
	for line := range bytes.Lines(sums.Bytes()) {
		if !bytes.Contains(listed.Bytes(), line) {
			return errors.New("a checksum does not match")
		}
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(compressed, maxSmallFile)); err != nil { // gzip's own checksum comes last
		return err
	}
	return json.Unmarshal(described.Bytes(), meta)
}
