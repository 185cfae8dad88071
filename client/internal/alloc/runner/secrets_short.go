package runner

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	// anyReference matches a shell's too.
	anyReference = regexp.MustCompile(structs.ReferencePattern + `|\$\w+`)
	// midWord and afterEscape match the few bytes around a position, which is marked with a null.
	midWord     = regexp.MustCompile(`[[:alnum:]]\x00[[:alnum:]]|\d\.\x00\d|\d\x00\.\d`)
	afterEscape = regexp.MustCompile(`(%..|\\.)\x00`)
)

// references tell where a task's settings may have put a short value. To hide each "1" in
// a message would garble it, and give the value away to whoever knows the message.
type references struct {
	names []string
	// before and after have the bytes that the settings write next to a reference.
	before, after []byte
	// adjoin is set if one follows another, so that anything may be next to a value.
	adjoin bool
}

func referencesOf(task *structs.Task) (r references) {
	spec := *task
	spec.Templates = nil
	for _, template := range task.Templates {
		spec.Templates = append(spec.Templates, &structs.Template{ChangeScript: template.ChangeScript})
	}
	text, _ := json.Marshal(&spec) // it has come as JSON
	for _, at := range anyReference.FindAllIndex(text, -1) {
		for name := range strings.FieldsFuncSeq(string(text[at[0]:at[1]]), func(c rune) bool { return strings.ContainsRune(`${}[]\": `, c) }) {
			r.names = append(r.names, strings.TrimPrefix(name, "env."))
		}
		r.before, r.after = append(r.before, text[at[0]-1]), append(r.after, text[at[1]]) // a string has quotes around it
		r.adjoin = r.adjoin || text[at[1]] == '$'
	}
	return r
}

// mayHavePut reports whether text[start:end] may be a variable's value, and not a piece of some longer word or number.
func (r references) mayHavePut(name, text string, start, end int) bool {
	return slices.Contains(r.names, name) && (r.adjoin ||
		(!inWord(text, start) || slices.Contains(r.before, text[start-1])) && (!inWord(text, end) || slices.Contains(r.after, text[end])))
}

func inWord(text string, i int) bool {
	around := text[max(i-3, 0):i] + "\x00" + text[i:min(i+2, len(text))]
	return i > 0 && i < len(text) && midWord.MatchString(around) && !afterEscape.MatchString(around)
}
