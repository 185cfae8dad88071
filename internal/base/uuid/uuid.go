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
	_, ok := parse(id)
	return ok
}

// digitValues has notDigit for every byte that is not a hexadecimal digit in lower case.
var digitValues = func() (values [256]byte) {
	for i := range values {
		values[i] = notDigit
	}
	for value, digit := range "0123456789abcdef" {
		values[digit] = byte(value)
	}
	return values
}()

const notDigit = 0x10

// pairs has the place in the text of each byte of an ID.
var pairs = [16]uint8{0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34}

// parse reads a whole ID. It does not branch on the digits, which are random: every key of the state is made here.
func parse(id string) (raw [16]byte, ok bool) {
	if len(id) != textLength || id[8] != '-' || id[13] != '-' || id[18] != '-' || id[23] != '-' {
		return raw, false
	}
	var seen byte
	for i, at := range &pairs {
		high, low := digitValues[id[at]], digitValues[id[at+1]]
		raw[i] = high<<4 | low
		seen |= high | low
	}
	return raw, seen&notDigit == 0
}

// AppendPrefix appends the whole bytes of an ID, or of the start of one, to raw.
// It reports whether any ID could start so.
func AppendPrefix(raw []byte, prefix string) ([]byte, bool) {
	if whole, ok := parse(prefix); ok {
		return append(raw, whole[:]...), true
	}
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
		case digitValues[c] == notDigit:
			return raw, false
		default:
			value = value<<4 | digitValues[c]
		}
		digits++
		if digits%2 == 0 {
			raw = append(raw, value)
		}
	}
	return raw, true
}
