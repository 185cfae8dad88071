package state

import (
	"hash/crc32"
	"testing"

	"github.com/shoenig/test/must"
)

// The end of the log stays in memory, with all the room that its entries have.
func TestAnEntryHasItsOwnBytesAndRoomOnlyForAChecksum(t *testing.T) {
	first, err := Encode(&StopAlloc{ID: "first"})
	must.NoError(t, err)
	_, err = Encode(&StopAlloc{ID: "other"})
	must.NoError(t, err)
	must.Eq(t, len(first)+crc32.Size, cap(first))
	decoded, err := Decode(first)
	must.NoError(t, err)
	must.Eq(t, "first", decoded.(*StopAlloc).ID)
}
