package consent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// languageWords are Go's own, which no node denies.
var languageWords = strings.Fields(`block break continue define else end if range template with nil true false
	and call eq ge gt html index js le len lt ne not or print printf println slice urlquery`)

// TemplateNeeds lists the functions that a group's templates name. A template with a source has its text only on the node.
func TemplateNeeds(group *structs.TaskGroup) (needs []Need) {
	names := map[string]bool{}
	for _, task := range group.Tasks {
		for _, block := range task.Templates {
			addWords(names, block.EmbeddedTmpl, cmp.Or(block.LeftDelim, "{{"), cmp.Or(block.RightDelim, "}}"))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if !slices.Contains(languageWords, name) {
			needs = append(needs, Need{Setting: templateFunctions, What: fmt.Sprintf("the template function %.60q", name), Value: name})
		}
	}
	return needs
}

// addWords finds the bare words in the actions of a valid template. It takes one pass over
// the text, unlike the parser, whose time a job could stretch in every evaluation.
func addWords(words map[string]bool, text, left, right string) {
	for text != "" {
		_, text, _ = strings.Cut(text, left)
		for text != "" {
			if rest, closed := strings.CutPrefix(text, right); closed {
				text = rest
				break
			}
			var word string
			word, text = nextToken(text)
			if word != "" && (word[0] == '_' || unicode.IsLetter(rune(word[0]))) {
				words[word] = true
			}
		}
	}
}

// nextToken returns no word for a comment, a string or punctuation. A field keeps its dot, and a variable its $.
func nextToken(text string) (word, rest string) {
	switch first := text[0]; {
	case strings.HasPrefix(text, "/*"):
		_, rest, _ = strings.Cut(text[2:], "*/")
		return "", rest
	case first == '"' || first == '\'' || first == '`':
		end := 1
		for ; end < len(text) && text[end] != first; end++ {
			if text[end] == '\\' && first != '`' {
				end++
			}
		}
		return "", text[min(end+1, len(text)):]
	case first == '.' || first == '$' || inWord(rune(first)):
		rest = strings.TrimLeftFunc(text[1:], inWord)
		return text[:len(text)-len(rest)], rest
	}
	return "", text[1:]
}

func inWord(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }
