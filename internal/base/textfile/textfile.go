// Package textfile reads text files the way editors save them.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize bounds job, variable, agent and CNI files.
const MaxSize = 8 << 20

// Read returns the file at path as Normalize does.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadFrom(path, file)
}

// ReadFrom is Read for an open stream; name appears in errors.
func ReadFrom(name string, r io.Reader) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxSize {
		return nil, fmt.Errorf("%s: the file is larger than the limit of %d MiB", name, MaxSize>>20)
	}
	return Normalize(name, raw)
}

// Normalize returns raw as UTF-8 with LF line ends and no byte-order mark. Without
// a mark the text must be UTF-8, since any other reading of it is a guess.
func Normalize(name string, raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.Contains(line, []byte{0}) {
			return nil, fmt.Errorf("%s:%d: the text is not UTF-8, or UTF-16 with a byte-order mark: save the file as UTF-8", name, number)
		}
	}
	return text, nil
}
