package probe

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"time"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// settling is how long after a change a lease directory is read on every pass:
// time stamps are coarse, and host-local writes a lease after creating it.
const settling = time.Second

// leaseDir follows one of host-local's directories.
type leaseDir struct {
	leases []cni.Lease
	// stamp is the directory's modification time, first seen at seenAt.
	stamp, seenAt time.Time
	settled       bool
	// blank holds the addresses whose lease had no owner on the last pass.
	blank map[netip.Addr]bool
}

// foreign returns the addresses that are leased to something other than the node's allocations.
func (d *leaseDir) foreign(path string, owns func(string) bool, fresh bool) ([]netip.Addr, error) {
	first := d.blank == nil
	if err := d.read(path, fresh); err != nil {
		return nil, err
	}
	var taken []netip.Addr
	blank := map[netip.Addr]bool{}
	for _, lease := range d.leases {
		switch {
		case lease.ContainerID == "":
			// It may be an allocation's, caught before its first write.
			blank[lease.Address] = true
			if !first && !d.blank[lease.Address] {
				continue
			}
		case owns(lease.ContainerID):
			continue
		case !d.unchanged(path):
			// An allocation may have released it, and been forgotten, since it was read.
			if now, _ := cni.ReadLease(path, lease.Address); now != lease {
				continue
			}
		}
		taken = append(taken, lease.Address)
	}
	d.blank = blank
	return taken, nil
}

// unchanged reports whether the leases that were read are certainly still current.
func (d *leaseDir) unchanged(path string) bool {
	stat, err := os.Stat(path)
	return err == nil && d.settled && stat.ModTime().Equal(d.stamp)
}

func (d *leaseDir) read(path string, fresh bool) error {
	stat, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		d.leases, d.settled = nil, false
		return nil
	}
	if err != nil {
		return err
	}
	if !stat.ModTime().Equal(d.stamp) {
		d.stamp, d.seenAt, d.settled = stat.ModTime(), time.Now(), false
	}
	if d.settled && !fresh {
		return nil
	}
	settled := time.Since(d.seenAt) > settling
	leases, err := cni.ReadLeases(path)
	if err != nil {
		return err
	}
	d.leases, d.settled = leases, settled
	return nil
}
