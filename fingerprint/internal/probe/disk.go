package probe

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Disk measures the space for allocation directories.
type Disk struct {
	Root     fs.FS
	AllocDir string

	total, capacity int64
}

// Probe returns the free space plus what allocations already occupy, since the
// scheduler subtracts their share itself. Free space changes all the time, so
// it is measured again only when the file system has changed its size.
func (d *Disk) Probe() (structs.NodeDisk, Attributes, error) {
	dir, err := nearestExisting(d.AllocDir)
	if err != nil {
		return structs.NodeDisk{}, nil, err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return structs.NodeDisk{}, nil, fmt.Errorf("measure %s: %w", dir, err)
	}
	if total := int64(stat.Blocks * uint64(stat.Bsize)); total != d.total {
		d.total, d.capacity = total, min(total, int64(stat.Bavail*uint64(stat.Bsize))+occupied(d.AllocDir))
	}
	attributes := Attributes{
		"unique.storage.bytestotal": strconv.FormatInt(d.total, 10),
		"unique.storage.bytesfree":  strconv.FormatInt(d.capacity, 10),
	}
	setIfKnown(attributes, "unique.storage.volume", volume(content(d.Root, "proc/self/mounts"), dir))
	return structs.NodeDisk{DiskMB: d.capacity >> 20}, attributes, nil
}

// nearestExisting resolves dir, or the ancestor in which it would be made.
func nearestExisting(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	for ; err == nil; dir = filepath.Dir(dir) {
		if resolved, err := filepath.EvalSymlinks(dir); !errors.Is(err, fs.ErrNotExist) {
			return resolved, err
		}
	}
	return "", err
}

// occupied returns the bytes that the files under dir take up on its file system.
// What vanishes meanwhile or cannot be read is left out.
func occupied(dir string) int64 {
	top, err := os.Stat(dir)
	if err != nil {
		return 0
	}
	device := top.Sys().(*syscall.Stat_t).Dev
	linked := map[uint64]bool{}
	var bytes int64
	_ = filepath.WalkDir(dir+string(filepath.Separator), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return nil
		}
		switch stat := info.Sys().(*syscall.Stat_t); {
		case stat.Dev != device && entry.IsDir():
			return fs.SkipDir
		case stat.Dev == device && !linked[stat.Ino]:
			bytes += stat.Blocks * 512
			if stat.Nlink > 1 {
				linked[stat.Ino] = true
			}
		}
		return nil
	})
	return bytes
}

// volume returns the device mounted nearest above dir.
func volume(mounts, dir string) string {
	device, longest := "", 0
	for line := range strings.Lines(mounts) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		point := strings.TrimSuffix(strings.ReplaceAll(fields[1], `\040`, " "), "/") + "/"
		if strings.HasPrefix(dir+"/", point) && len(point) >= longest {
			device = fields[0]
			longest = len(point)
		}
	}
	return device
}
