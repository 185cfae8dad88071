package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
)

var jsonStart = regexp.MustCompile(`^(\s|(#|//).*\n)*[{\[]`)

// StartsLikeJSON tells JSON from HCL. It looks past comments, so that one in JSON is reported as JSON's mistake.
func StartsLikeJSON(text []byte) bool { return jsonStart.Match(text) }

// CheckJSON checks a file that should be JSON. It returns nil if the parser may have it.
func CheckJSON(text []byte) *Fault {
	line, depth, quoted := 1, 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\n':
			line = line + 1
			quoted = false
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '{' || c == '[':
			depth++
			if depth > maxNesting {
				return tooDeep(line)
			}
		case c == '}' || c == ']':
			depth = max(depth-1, 0)
		case c == '#' || c == '/':
			return faultf(line, "this is not valid JSON, which has no comments: remove it, or write the file in HCL")
		case (c == 'e' || c == 'E') && hugeExponent.Match(text[i:min(i+6, len(text))]):
			return hugeNumber(line)
		case c < ' ' || c > '~':
			if fault := stray(line, text[i:]); fault != nil {
				return fault
			}
		}
	}
	return trailingComma(text)
}

func trailingComma(text []byte) *Fault {
	wrong, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage)))
	if !ok || wrong.Offset < 1 || text[wrong.Offset-1] != '}' && text[wrong.Offset-1] != ']' {
		return nil
	}
	before := bytes.TrimSpace(text[:wrong.Offset-1])
	if !bytes.HasSuffix(before, []byte(",")) {
		return nil
	}
	return faultf(1+bytes.Count(text[:bytes.LastIndexByte(text[:wrong.Offset], ',')], []byte("\n")),
		"this is not valid JSON, which allows no trailing comma: remove it")
}
