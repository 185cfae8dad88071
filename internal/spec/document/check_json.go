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

// checkJSON checks a file that should be JSON. It returns nil if the parser may have it.
func checkJSON(text []byte) *fault {
	line, depth, quoted := 1, 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\n':
			line++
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
			if found := stray(line, text[i:]); found != nil {
				return found
			}
		}
	}
	return jsonSyntax(text)
}

var quotedCharacter = regexp.MustCompile(`character '.+?' `)

func jsonSyntax(text []byte) *fault {
	wrong, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage)))
	if !ok {
		return nil
	}
	lineAfter := func(start []byte) int { return 1 + bytes.Count(start, []byte("\n")) }
	at := max(wrong.Offset-1, 0)
	if before := bytes.TrimRight(text[:at], " \t\r\n"); bytes.HasSuffix(before, []byte(",")) && (text[at] == '}' || text[at] == ']') {
		return faultf(lineAfter(before), "this is not valid JSON, which allows no trailing comma: remove it")
	}
	return faultf(lineAfter(text[:at]), "this is not valid JSON: %s", quotedCharacter.ReplaceAllString(wrong.Error(), "character "))
}
