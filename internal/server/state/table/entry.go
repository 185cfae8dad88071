package table

import (
	"cmp"
	"encoding/binary"
	"strings"
	"unsafe"

	"github.com/tidwall/btree"
)

// entry is a row's place under its key in one index.
type entry struct {
	// head is the first bytes of the key. It settles most comparisons without a read of other memory.
	head uint64
	// start and length are the key. As a string it would make every node a third larger.
	start  *byte
	length uint32
	place  place
}

// entryOf shares the bytes of key.
func entryOf(key []byte, at place) entry {
	var head [8]byte
	copy(head[:], key)
	return entry{binary.BigEndian.Uint64(head[:]), unsafe.SliceData(key), uint32(len(key)), at}
}

func (e entry) key() string { return unsafe.String(e.start, e.length) }

func (e entry) less(other entry) bool {
	if e.head != other.head {
		return e.head < other.head
	}
	return e.key() < other.key()
}

func (e entry) compare(other entry) int {
	if e.head != other.head {
		return cmp.Compare(e.head, other.head)
	}
	return strings.Compare(e.key(), other.key())
}

func (e entry) hasPrefix(prefix entry) bool { return strings.HasPrefix(e.key(), prefix.key()) }

type tree = btree.BTreeG[entry]

// degree keeps nodes small, since a write copies every node above its entry. At this one, half a node that
// append doubles has room for a whole one; at most others it is doubled twice, and stays half empty.
const degree = 12

func newTree() *tree {
	return btree.NewBTreeGOptions(entry.less, btree.Options{Degree: degree, NoLocks: true})
}

// emptyTree stands for an index that was never written.
var emptyTree = newTree()
