// Package uuid makes and reads IDs in the 8-4-4-4-12 form.
package uuid

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
)

const textLength = 36

// New returns a random ID.
func New() string {
	var raw [16]byte
	rand.Read(raw[:])
	return Format(raw)
}

// Derive returns the nth ID that follows from seed, the same on every server.
func Derive(seed string, n int) string {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64([]byte(seed), uint64(n)))
	return Format([16]byte(sum[:]))
}

// Format returns raw as text.
func Format(raw [16]byte) string {
	var text [textLength]byte
	hex.Encode(text[0:], raw[0:4])
	hex.Encode(text[9:], raw[4:6])
	hex.Encode(text[14:], raw[6:8])
	hex.Encode(text[19:], raw[8:10])
	hex.Encode(text[24:], raw[10:])
	text[8], text[13], text[18], text[23] = '-', '-', '-', '-'
	return string(text[:])
}

// Valid reports whether id is a whole ID in lower case.
func Valid(id string) bool {
	var raw [16]byte
	_, ok := AppendPrefix(raw[:0], id)
	return ok && len(id) == textLength
}

// AppendPrefix appends the whole bytes of an ID, or of the start of one, to raw.
// It reports whether any ID could start so.
func AppendPrefix(raw []byte, prefix string) ([]byte, bool) {
	if len(prefix) > textLength {
		return raw, false
	}
	var value byte
	digits := 0
	for i := range len(prefix) {
		switch c := prefix[i]; {
		case i == 8 || i == 13 || i == 18 || i == 23:
			if c != '-' {
				return raw, false
			}
			continue
		case '0' <= c && c <= '9':
			value = value<<4 | (c - '0')
		case 'a' <= c && c <= 'f':
			value = value<<4 | (c - 'a' + 10)
		default:
			return raw, false
		}
		digits++
		if digits%2 == 0 {
			raw = append(raw, value)
		}
	}
	return raw, true
}
