package allocdir

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// An access list is kept in an attribute, as a version and then entries in the order of their tags.
const (
	aclAttribute = "system.posix_acl_access"
	aclVersion   = 2
	aclHeader    = 4

	tagOwner, tagUser, tagGroup, tagMask, tagOthers = 0x01, 0x02, 0x04, 0x10, 0x20

	noID      = math.MaxUint32
	maySearch = 1
)

type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

// allowSearch sets a directory's mode and adds users to its access list, in one step.
func allowSearch(dir string, mode fs.FileMode, uids []uint32) error {
	admitted, err := searchers(dir)
	if err != nil {
		return err
	}
	entries := []aclEntry{{tagOwner, uint16(mode >> 6), noID}}
	for _, uid := range slices.Compact(slices.Sorted(slices.Values(append(admitted, uids...)))) {
		entries = append(entries, aclEntry{tagUser, maySearch, uid})
	}
	others := uint16(mode & 0o7)
	entries = append(entries, aclEntry{tagGroup, others, noID}, aclEntry{tagMask, maySearch, noID}, aclEntry{tagOthers, others, noID})
	list, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, entries)
	if err != nil {
		return err
	}
	return unix.Setxattr(dir, aclAttribute, list, 0)
}

func searchers(dir string) (uids []uint32, err error) {
	list := make([]byte, 1<<16) // the most that an attribute holds
	size, err := unix.Getxattr(dir, aclAttribute, list)
	if errors.Is(err, unix.ENODATA) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	entries := make([]aclEntry, (size-aclHeader)/binary.Size(aclEntry{}))
	_, err = binary.Decode(list[aclHeader:size], binary.LittleEndian, entries)
	for _, entry := range entries {
		if entry.Tag == tagUser {
			uids = append(uids, entry.ID)
		}
	}
	return uids, err
}
