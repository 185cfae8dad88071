// Package durable stores small JSON files that survive a crash at any moment.
package durable

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	extension  = ".json"
	unfinished = ".tmp"
)

// ErrLocked is returned by Lock when another holder has the lock.
var ErrLocked = errors.New("locked by another process")

// Dir is a directory of values of one type, each in a file of its own. Callers
// do not write the same name concurrently.
type Dir[T any] struct {
	Path string
	// Format is the version that is written, and the newest that is read.
	Format int
}

type envelope[T any] struct {
	Format int
	Data   *T
}

// Save replaces the named value, and returns once it is on disk.
func (d Dir[T]) Save(name string, value *T) error {
	data, err := json.Marshal(envelope[T]{d.Format, value})
	if err != nil {
		return err
	}
	path := d.File(name)
	file, err := os.OpenFile(path+unfinished, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Sync(), file.Close())
	if err != nil {
		os.Remove(file.Name())
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return SyncDir(d.Path)
}

// SyncDir returns once the names in a directory are on disk.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Load reads the named value. If there is none, the error is fs.ErrNotExist.
func (d Dir[T]) Load(name string) (*T, error) {
	path := d.File(name)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// The version comes first: a newer file need not fit T.
	var header struct{ Format int }
	if json.Unmarshal(data, &header) == nil && header.Format > d.Format {
		return nil, fmt.Errorf("%s has format %d, and this version of Berth reads up to %d: run a newer version",
			path, header.Format, d.Format)
	}
	var stored envelope[T]
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, d.Damaged(name, err)
	}
	if stored.Format < 1 || stored.Data == nil {
		return nil, d.Damaged(name, errors.New("it lacks its format or its data"))
	}
	return stored.Data, nil
}

// Names lists the values. A directory that does not exist is empty.
func (d Dir[T]) Names() (names []string, err error) {
	entries, err := os.ReadDir(d.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), extension); ok {
			names = append(names, name)
		}
	}
	return names, nil
}

// LoadAll reads every value, by name.
func (d Dir[T]) LoadAll() (map[string]*T, error) {
	names, err := d.Names()
	if err != nil {
		return nil, err
	}
	values := map[string]*T{}
	for _, name := range names {
		value, err := d.Load(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		values[name] = value
	}
	return values, nil
}

// Remove deletes the named value, if there is one.
func (d Dir[T]) Remove(name string) error {
	os.Remove(d.File(name) + unfinished)
	if err := os.Remove(d.File(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// File returns the path of the named value.
func (d Dir[T]) File(name string) string { return filepath.Join(d.Path, name+extension) }

// Damaged returns the error that refuses the named value.
func (d Dir[T]) Damaged(name string, cause error) error {
	return fmt.Errorf("%s is damaged (%w): restore it from a backup, or remove it once what it describes is gone",
		d.File(name), cause)
}

// Lock takes an exclusive lock on a directory until Unlock or the end of the process.
func Lock(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return file, nil
}

// Unlock is explicit because closing is not enough while a child that has been
// forked, but not yet executed, shares the descriptor.
func Unlock(lock *os.File) {
	_ = syscall.Flock(int(lock.Fd()), syscall.LOCK_UN)
	lock.Close()
}
