package cli

import (
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// Color is the parameter of an ANSI graphics sequence.
type Color string

const (
	Plain  Color = ""
	Bold   Color = "1"
	Red    Color = "31"
	Green  Color = "32"
	Yellow Color = "33"
)

func (c Color) Apply(enabled bool, text string) string {
	if !enabled || c == Plain {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func TakesColor(w io.Writer) bool {
	switch {
	case os.Getenv("NO_COLOR") != "", Setting("CLI_NO_COLOR") != "":
		return false
	case Setting("CLI_FORCE_COLOR") != "":
		return true
	}
	return IsTerminal(w) && os.Getenv("TERM") != "dumb"
}

func TerminalOf[Stream any](stream Stream) (fd int, ok bool) {
	file, isFile := any(stream).(*os.File)
	if !isFile {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

func IsTerminal[Stream any](stream Stream) bool {
	_, ok := TerminalOf(stream)
	return ok
}

// Escape spells out the characters by which someone else's text could move the
// cursor, recolour the terminal, reorder a line or break a table.
func Escape(text string) string { return escapeIf(text, isControl) }

func escapeIf(text string, unsafe func(rune) bool) string {
	if !strings.ContainsFunc(text, unsafe) {
		return strings.ToValidUTF8(text, "\uFFFD")
	}
	var b strings.Builder
	for _, r := range text {
		if unsafe(r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

func isControl(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// EscapeLines is escape for text whose line breaks and indentation are meant.
func EscapeLines(text string) string {
	return escapeIf(strings.ReplaceAll(text, "\r\n", "\n"), func(r rune) bool { return r != '\n' && r != '\t' && isControl(r) })
}
