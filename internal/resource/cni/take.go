package cni

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// Taken is an address that a pool has leased.
type Taken struct {
	Address netip.Prefix
	Gateway netip.Addr
}

// cursors guards the files that say where each range set's last search ended.
var cursors sync.Mutex

// Take leases an address of each range set, as host-local's ADD does and in its files, so that
// its DEL frees them, also after a failure. draft names a new file on the leases' file system.
func (p Pool) Take(containerID, device, draft string) ([]Taken, error) {
	// A lease is a link to the draft, so it never exists without its owner.
	if err := os.WriteFile(draft, []byte(containerID+"\r\n"+device), 0o600); err != nil {
		return nil, err
	}
	defer os.Remove(draft)
	cursors.Lock()
	defer cursors.Unlock()
	all := make([]Taken, len(p.sets))
	for i, set := range p.sets {
		var err error
		all[i], err = p.takeOf(set, filepath.Join(p.LeaseDir, fmt.Sprint("last_reserved_ip.", i)), draft)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Free removes the lease of an address, as host-local's DEL does, unless another holds it.
func (p Pool) Free(address netip.Addr, containerID, device string) error {
	lease, err := ReadLease(p.LeaseDir, address)
	if err == nil && lease.ContainerID == containerID && lease.Interface == device {
		err = os.Remove(filepath.Join(p.LeaseDir, address.String()))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// takeOf goes on after the last address that was taken, which delays the reuse of each.
func (p Pool) takeOf(set []addressRange, cursor, draft string) (Taken, error) {
	text, _ := readLeaseFile(cursor) // Without a cursor, the search starts at the beginning.
	last, _ := netip.ParseAddr(string(text))
	if i := slices.IndexFunc(set, func(r addressRange) bool { return r.Contains(last) }); i >= 0 {
		set = slices.Concat(set[i:], set[:i+1])
	}
	for i, r := range set {
		address := r.From()
		if i == 0 && r.Contains(last) {
			address = last.Next()
		}
		for ; r.Contains(address); address = address.Next() {
			if address == r.gateway {
				continue
			}
			err := os.Link(draft, filepath.Join(p.LeaseDir, address.String()))
			if errors.Is(err, fs.ErrExist) {
				continue
			}
			if err == nil {
				err = os.WriteFile(cursor, []byte(address.String()), 0o600)
			}
			return Taken{netip.PrefixFrom(address, r.subnet.Bits()), r.gateway}, err
		}
	}
	return Taken{}, fmt.Errorf("no IP addresses available in range set: %s", set[0].IPRange)
}
