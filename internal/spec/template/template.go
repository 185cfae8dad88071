// Package template is the language of a job's template blocks: Go's
// text/template with the function names of consul-template. A template runs in a
// sandbox and reads only through its Source, so no function needs to mind its cost.
package template

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"
)

// MaxSize bounds a template's output, and each file that it reads.
const MaxSize = 16 << 20

// Template is a text and how to read it.
type Template struct {
	Name                  string // for errors
	Text                  string
	LeftDelim, RightDelim string
	ErrorOnMissingKey     bool
	// Namespace is that of its job.
	Namespace string
	// Denied lists the functions that fail when called, by name or by a pattern such as sprig_*.
	Denied []string
}

// Source is the world as one task sees it.
type Source interface {
	Env(name string) (value string, set bool)
	// File returns a file's content. The template waits for one that does not exist.
	File(path string) ([]byte, error)
	// Get returns the answer of the cluster's API, or nil for a 404. After an
	// error the template waits.
	Get(Query) ([]byte, error)
}

// Query is a read of the cluster's API.
type Query struct {
	Path      string // escaped, and relative to /v1/
	Namespace string // empty for the task's own
	Params    string // encoded
}

// Result is the outcome of rendering.
type Result struct {
	// Missing names what the template waits for. The rest is empty unless this is.
	Missing []string
	Content []byte
	// Inputs is a digest of the text and of all that it read.
	Inputs string
}

// faultsOf gives all the same functions, whose setting up takes longer than most texts do.
func faultsOf(templates []Template) []string {
	faults := make([]string, len(templates))
	if len(templates) == 0 {
		return faults
	}
	functions := new(rendering).functions()
	shared := template.New("").Funcs(functions)
	for i, t := range templates {
		if _, err := t.parseInto(shared.New(t.Name), functions); err != nil {
			faults[i] = err.Error()
		}
	}
	return faults
}

func (t Template) render(source Source) (Result, error) {
	r := &rendering{source: source, inputs: sha256.New(), scratch: scratch{}, secrets: map[string]bool{}}
	r.note([]byte(t.Text))
	var err error
	r.parsed, err = t.parse(r)
	if err != nil {
		return Result{}, err
	}
	content, err := r.execute(t.Name, nil)
	switch {
	case len(r.missing) > 0:
		// An error may be no more than a consequence.
		for i, what := range r.missing {
			r.missing[i] = r.redact(what)
		}
		return Result{Missing: r.missing}, nil
	case err != nil:
		return Result{}, errors.New(r.redact(r.redactQuoted(t, strings.TrimPrefix(err.Error(), "template: "))))
	}
	return Result{Content: content, Inputs: hex.EncodeToString(r.inputs.Sum(nil))}, nil
}

func (t Template) parse(r *rendering) (*template.Template, error) {
	missingKey := "missingkey=zero"
	if t.ErrorOnMissingKey {
		missingKey = "missingkey=error"
	}
	functions := r.functions()
	deny(functions, t.Denied)
	return t.parseInto(template.New(t.Name).Option(missingKey).Funcs(functions), functions)
}

func (t Template) parseInto(blank *template.Template, functions template.FuncMap) (*template.Template, error) {
	parsed, err := blank.Delims(t.LeftDelim, t.RightDelim).Parse(t.Text)
	if err != nil {
		return nil, explainParseError(strings.TrimPrefix(err.Error(), "template: "+t.Name+":"), functions)
	}
	return parsed, nil
}

// rendering is the state of one run of a template.
type rendering struct {
	source  Source
	parsed  *template.Template
	scratch scratch
	inputs  hash.Hash
	missing []string
	secrets map[string]bool
}

func (r *rendering) execute(name string, data any) ([]byte, error) {
	var out output
	err := r.parsed.ExecuteTemplate(&out, name, data)
	return out.content.Bytes(), err
}

func (r *rendering) note(input []byte) {
	fmt.Fprintf(r.inputs, "%d:%s", len(input), input)
}

func (r *rendering) waitFor(format string, args ...any) {
	if what := fmt.Sprintf(format, args...); !slices.Contains(r.missing, what) {
		r.missing = append(r.missing, what)
	}
}

var quotedText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// redactQuoted hides what an error quotes that is not the template's own text, once that has
// read a variable. It may be a part of a value, or what a function has made of one.
func (r *rendering) redactQuoted(t Template, message string) string {
	if len(r.secrets) == 0 {
		return message
	}
	return quotedText.ReplaceAllStringFunc(message, func(quoted string) string {
		text, err := strconv.Unquote(quoted)
		if err == nil && (text == "" || !r.secrets[text] && (text == t.Name || strings.Contains(t.Text, text))) {
			return quoted
		}
		return `"<redacted>"`
	})
}

// redact spares the shortest values, which would match all over the message.
func (r *rendering) redact(message string) string {
	const shortest = 4
	for _, secret := range slices.SortedFunc(maps.Keys(r.secrets), func(a, b string) int { return len(b) - len(a) }) {
		if len(secret) >= shortest {
			quoted := fmt.Sprintf("%q", secret)
			message = strings.NewReplacer(secret, "<redacted>", quoted[1:len(quoted)-1], "<redacted>").Replace(message)
		}
	}
	return message
}

var errTooLarge = fmt.Errorf("the output is larger than %d MiB", MaxSize>>20)

type output struct{ content bytes.Buffer }

func (o *output) Write(text []byte) (int, error) {
	if o.content.Len()+len(text) > MaxSize {
		return 0, errTooLarge
	}
	return o.content.Write(text)
}
