package cni

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLeaseSize is far more than a container's ID and an interface's name take.
const maxLeaseSize = 4096

// Lease is host-local's record of a taken address.
type Lease struct {
	Address netip.Addr
	// ContainerID is empty between the file's creation and its first write.
	ContainerID string
	// Interface is empty in the leases of old versions.
	Interface string
}

// ReadLease returns the lease on an address. If there is none, the error is fs.ErrNotExist.
func ReadLease(dir string, address netip.Addr) (Lease, error) {
	content, err := readLeaseFile(filepath.Join(dir, address.String()))
	id, device, _ := strings.Cut(string(content), "\n")
	return Lease{Address: address, ContainerID: strings.TrimSpace(id), Interface: strings.TrimSpace(device)}, err
}

func readLeaseFile(path string) ([]byte, error) {
	// Opening a pipe would block.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file: remove it", path)
	}
	return io.ReadAll(io.LimitReader(file, maxLeaseSize))
}

// ReadLeases returns every lease in dir, which need not exist.
func ReadLeases(dir string) ([]Lease, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var leases []Lease
	for _, entry := range entries {
		address, err := netip.ParseAddr(entry.Name())
		if err != nil || address.String() != entry.Name() {
			continue // the lock, or a cursor
		}
		// A lease that cannot be read still takes its address.
		if lease, err := ReadLease(dir, address); !errors.Is(err, fs.ErrNotExist) {
			leases = append(leases, lease)
		}
	}
	return leases, nil
}
