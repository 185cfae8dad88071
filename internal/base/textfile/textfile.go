// Package textfile reads text files the way editors save them.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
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

// Normalize returns raw as UTF-8 with LF line ends and no byte-order mark.
// It refuses other 8-bit encodings, since any reading of them is a guess.
func Normalize(name string, raw []byte) ([]byte, error) {
	text := raw
	if order, ok := utf16Order(raw); ok {
		var err error
		text, err = unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(raw)
		if err != nil {
			return nil, fmt.Errorf("%s: reading UTF-16: %w", name, err)
		}
	}
	text = bytes.TrimPrefix(text, []byte("\xef\xbb\xbf"))
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	if bytes.HasPrefix(text, []byte("```")) {
		return nil, fmt.Errorf("%s:1: the text is inside a Markdown fence: remove the lines with ```", name)
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) {
			return nil, fmt.Errorf("%s:%d: the text is not UTF-8 or UTF-16: save the file as UTF-8", name, number)
		}
	}
	return text, nil
}

// utf16Order recognises a byte-order mark, or an ASCII character in two bytes.
func utf16Order(raw []byte) (unicode.Endianness, bool) {
	switch {
	case len(raw) < 2:
	case raw[0] == 0xff && raw[1] == 0xfe, raw[0] != 0 && raw[1] == 0:
		return unicode.LittleEndian, true
	case raw[0] == 0xfe && raw[1] == 0xff, raw[0] == 0 && raw[1] != 0:
		return unicode.BigEndian, true
	}
	return unicode.BigEndian, false
}
