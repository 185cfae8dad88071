package command

import (
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"github.com/mattn/go-isatty"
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

// paint colours text that is bound for w, if w takes colour.
func paint(w io.Writer, c color, text string) string { return c.apply(takesColor(w), text) }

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
	file, ok := w.(*os.File)
	return ok && isatty.IsTerminal(file.Fd()) && os.Getenv("TERM") != "dumb"
}

// setting returns the environment's BERTH_name, or else its NOMAD_name.
func setting(name string) string {
	if value := os.Getenv("BERTH_" + name); value != "" {
		return value
	}
	return os.Getenv("NOMAD_" + name)
}

// escape spells out the characters by which someone else's text could move the
// cursor, recolour the terminal, reorder a line or break a table.
func escape(text string) string {
	if !strings.ContainsFunc(text, isControl) {
		return strings.ToValidUTF8(text, "\uFFFD")
	}
	var b strings.Builder
	for _, r := range text {
		if isControl(r) {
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
	lines := strings.Split(strings.ReplaceAll(text, "\t", "  "), "\n")
	for i, line := range lines {
		lines[i] = escape(line)
	}
	return strings.Join(lines, "\n")
}
