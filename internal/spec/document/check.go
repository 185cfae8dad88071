package document

import (
	"fmt"
	"regexp"
	"unicode"
	"unicode/utf8"
)

// The checks look at a file before its parser does. The parsers of HCL recurse
// without a limit, and they pass over or misname some common mistakes.

const maxNesting = 100

// fault is why a file must not be parsed. It never quotes a value, which may be a secret.
type fault struct {
	line  int
	cause string
}

func (f *fault) in(name string) error { return Problem{Position{name, f.line}, f.cause} }

func faultf(line int, format string, args ...any) *fault {
	return &fault{line: line, cause: fmt.Sprintf(format, args...)}
}

func tooDeep(line int) *fault {
	return faultf(line, "the file is too complex: it may nest %d deep", maxNesting)
}

func spaceAfterHeredoc(line int) *fault {
	return faultf(line, "a heredoc's opening marker must end its line: remove the spaces after it")
}

// stray names the character that starts text, if it cannot be seen or passes for one of the
// language's, as after a paste from a web page. It is for text outside strings and comments.
func stray(line int, text []byte) *fault {
	c, _ := utf8.DecodeRune(text)
	invisible := unicode.IsControl(c) && c != '\t' && c != '\n' && c != '\r'
	if invisible || c > unicode.MaxASCII && unicode.In(c, unicode.Z, unicode.Cf, unicode.Pd, unicode.Quotation_Mark) {
		return faultf(line, "the character %#U does not belong here: use plain spaces and straight quotes", c)
	}
	return nil
}

func hugeNumber(line int) *fault { return faultf(line, "the number's exponent is out of range") }

var (
	// Such a number takes minutes to write out.
	hugeExponent  = regexp.MustCompile(`[eE][+-]?\d{4}`)
	paddedHeredoc = regexp.MustCompile(`^<<-?[\pL\d_-]+[ \t]+\n`)
)
