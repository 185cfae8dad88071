package access

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestMistakesInAScopesJSONHaveALine(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"Name\": \"a\",\n}":               "f:2: this is not valid JSON, which allows no trailing comma",
		"{\"Name\": \"a\"}\n{\"Name\": \"b\"}": "f:2: this is not valid JSON",
		"{\n\"Name\": 1}":                      "f:2: Name cannot be this number",
	} {
		_, err := parseScopeJSON("f", []byte(text))
		must.ErrorContains(t, err, want)
	}
}
