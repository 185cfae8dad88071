package command

import (
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/term"
	"golang.org/x/text/width"
)

// color is the parameter of an ANSI graphics sequence.
type color string

const (
	plain  color = ""
	bold   color = "1"
	red    color = "31"
	green  color = "32"
	yellow color = "33"
)

func (c color) apply(enabled bool, text string) string {
	if !enabled || c == plain {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func takesColor(w io.Writer) bool {
	switch {
	case os.Getenv("NO_COLOR") != "", setting("CLI_NO_COLOR") != "":
		return false
	case setting("CLI_FORCE_COLOR") != "":
		return true
	}
	return isTerminal(w) && os.Getenv("TERM") != "dumb"
}

func terminalOf[Stream any](stream Stream) (fd int, ok bool) {
	file, isFile := any(stream).(*os.File)
	if !isFile {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

func isTerminal[Stream any](stream Stream) bool {
	_, ok := terminalOf(stream)
	return ok
}

// escape spells out the characters by which someone else's text could move the
// cursor, recolour the terminal, reorder a line or break a table.
func escape(text string) string { return escapeIf(text, isControl) }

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

// escapeLines is escape for text whose line breaks and indentation are meant.
func escapeLines(text string) string {
	return escapeIf(strings.ReplaceAll(text, "\r\n", "\n"), func(r rune) bool { return r != '\n' && r != '\t' && isControl(r) })
}

// cellsOf is how many of a terminal's columns an escaped text takes.
func cellsOf(text string) (cells int) {
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf):
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			cells += 2
		default:
			cells++
		}
	}
	return cells
}
