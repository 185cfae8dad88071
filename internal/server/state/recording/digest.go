package recording

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/tinylib/msgp/msgp"
)

// Digest returns a checksum for each kind of row in a snapshot. Equal states have
// equal digests, although their maps are written in any order.
func Digest(snapshot []byte) (map[byte]uint32, error) {
	_, frames, _ := bytes.Cut(snapshot, []byte("\n"))
	sums := map[byte]uint32{}
	var ordered []byte
	for frames = frames[1:]; len(frames) > 0; { // after the format's version
		kind, end := frames[0], 5+binary.BigEndian.Uint32(frames[1:])
		var err error
		ordered, _, err = appendOrdered(ordered[:0], frames[5:end])
		if err != nil {
			return nil, err
		}
		sums[kind] = crc32.Update(sums[kind], crc32.IEEETable, ordered)
		frames = frames[end:]
	}
	return sums, nil
}

// appendOrdered appends the first value of in to out, with each map's entries sorted.
func appendOrdered(out, in []byte) (_, rest []byte, err error) {
	var size uint32
	switch msgp.NextType(in) {
	case msgp.MapType:
		size, rest, err = msgp.ReadMapHeaderBytes(in)
		entries := make([][]byte, size)
		for i := 0; i < 2*len(entries) && err == nil; i++ {
			entries[i/2], rest, err = appendOrdered(entries[i/2], rest)
		}
		slices.SortFunc(entries, bytes.Compare)
		return append(msgp.AppendMapHeader(out, size), bytes.Join(entries, nil)...), rest, err
	case msgp.ArrayType:
		size, rest, err = msgp.ReadArrayHeaderBytes(in)
		out = msgp.AppendArrayHeader(out, size)
		for ; size > 0 && err == nil; size-- {
			out, rest, err = appendOrdered(out, rest)
		}
		return out, rest, err
	default:
		rest, err = msgp.Skip(in)
		return append(out, in[:len(in)-len(rest)]...), rest, err
	}
}
