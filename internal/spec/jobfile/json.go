package jobfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/spec/document"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// formerFields are those that Nomad's tools write and that mean nothing while they are empty.
var formerFields = strings.Fields(`ConsulToken VaultToken ExposeConfig Path
	EnforceIndex JobModifyIndex PolicyOverride PreserveCounts PreserveResources EvalPriority Submission
	Region Namespace SecretID`)

// envelope is the wrapped form of a JSON job.
type envelope struct{ Job *structs.Job }

func parseJSON(file *File, in Input, source []byte) error {
	if len(in.Vars) > 0 || len(in.VarFiles) > 0 || strings.TrimSpace(in.VarContent) != "" {
		return problem{file.name, 0, "a JSON job has no variables: remove -var and -var-file"}
	}
	if fault := document.CheckJSON(source); fault != nil {
		return problem{file.name, fault.Line, fault.Cause}
	}
	var probe struct{ Job json.RawMessage }
	var target any = file.Job
	prefix := ""
	if json.Unmarshal(source, &probe) == nil && probe.Job != nil {
		target = &envelope{file.Job}
		prefix = "Job"
	}
	scan := scanJSON(file.name, source, reflect.TypeOf(target))
	if !looksLikeJSON(source) && len(scan.problems) == 0 || string(probe.Job) == "null" {
		scan.problems.add(file.name, 1, `the file has no job: write {"Job": {...}}`)
	}
	if len(scan.problems) > 0 {
		return scan.problems.err()
	}
	if err := json.Unmarshal(source, target); err != nil {
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return problem{file.name, scan.lineAt(mismatch.Offset), mismatchMessage(mismatch)}
		}
		return problem{file.name, 1, err.Error()}
	}
	for path, line := range scan.lines {
		if rest, ok := strings.CutPrefix(path, prefix); ok {
			file.lines[strings.TrimPrefix(rest, ".")] = line
		}
	}
	return nil
}

func mismatchMessage(mismatch *json.UnmarshalTypeError) string {
	want := map[reflect.Kind]string{
		reflect.String: "a string", reflect.Bool: "true or false", reflect.Slice: "a list",
		reflect.Map: "an object", reflect.Struct: "an object",
	}[mismatch.Type.Kind()]
	if mismatch.Type == reflect.TypeFor[time.Duration]() {
		want = "a whole number of nanoseconds"
	}
	return fmt.Sprintf("%s takes %s, not this %s", cmp.Or(mismatch.Field, "the job"), cmp.Or(want, "a whole number"), mismatch.Value)
}

// jsonScan finds the line of each value, and what encoding/json lets pass:
// unknown and repeated fields, and nulls in lists.
type jsonScan struct {
	name     string
	decoder  *json.Decoder
	breaks   []int64 // the offsets of the line breaks
	lines    positions
	problems problems
}

// scanJSON checks source against t, which is nil for a document of any shape.
func scanJSON(name string, source []byte, t reflect.Type) *jsonScan {
	s := &jsonScan{name: name, decoder: json.NewDecoder(bytes.NewReader(source)), lines: positions{}}
	s.decoder.UseNumber()
	for offset, c := range source {
		if c == '\n' {
			s.breaks = append(s.breaks, int64(offset))
		}
	}
	err := json.Unmarshal(source, new(json.RawMessage))
	if err == nil {
		_, err = s.value(t, "")
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		s.problems.add(name, s.lineAt(syntax.Offset), "this is not JSON: "+syntax.Error())
	} else if err != nil {
		s.problems.add(name, s.line(), err.Error())
	}
	return s
}

// lineAt returns the line of the byte before offset.
func (s *jsonScan) lineAt(offset int64) int {
	before, _ := slices.BinarySearch(s.breaks, offset-1)
	return before + 1
}

func (s *jsonScan) line() int { return s.lineAt(s.decoder.InputOffset()) }

// value scans one value and returns its first token.
func (s *jsonScan) value(t reflect.Type, path string) (json.Token, error) {
	token, err := s.decoder.Token()
	if err != nil {
		return nil, err
	}
	if token != nil {
		s.lines[path] = s.line()
	}
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch token {
	case json.Delim('{'):
		err = s.object(t, path)
	case json.Delim('['):
		err = s.list(t, path)
	default:
		return token, nil
	}
	if err == nil {
		_, err = s.decoder.Token()
	}
	return token, err
}

func (s *jsonScan) list(t reflect.Type, path string) error {
	var item reflect.Type
	if t != nil && t.Kind() == reflect.Slice {
		item = t.Elem()
	}
	for i := 0; s.decoder.More(); i++ {
		token, err := s.value(item, itemPath(path, i))
		if err != nil {
			return err
		}
		if token == nil && item != nil {
			s.problems.add(s.name, s.line(), itemPath(path, i)+" is null: remove it from the list")
		}
	}
	return nil
}

func (s *jsonScan) object(t reflect.Type, path string) error {
	seen := map[string]bool{}
	for s.decoder.More() {
		token, err := s.decoder.Token()
		if err != nil {
			return err
		}
		line := s.line()
		key, _ := token.(string)
		name, member, known := memberOf(t, key)
		if seen[name] {
			s.problems.add(s.name, line, fmt.Sprintf("%q is set twice in one object: remove one", key))
		}
		seen[name] = true
		first, err := s.value(member, childPath(path, name))
		if err != nil {
			return err
		}
		isEmpty := first == nil || first == "" || first == false || first == json.Number("0")
		if !known && (!isEmpty || !slices.Contains(formerFields, key)) {
			s.problems.add(s.name, line, fmt.Sprintf("%s has no field %q%s", cmp.Or(path, "the job"), key, fieldAdvice(t, key)))
		}
	}
	return nil
}

// memberOf returns the name and type of key within t. Like encoding/json, it ignores a field's case.
func memberOf(t reflect.Type, key string) (name string, member reflect.Type, known bool) {
	switch {
	case t != nil && t.Kind() == reflect.Struct:
		field, ok := t.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, key) })
		return cmp.Or(field.Name, key), field.Type, ok
	case t != nil && t.Kind() == reflect.Map:
		return key, t.Elem(), true
	}
	return key, nil, true
}

func fieldAdvice(t reflect.Type, key string) string {
	var names []string
	for field := range t.Fields() {
		if hclName, _, _ := strings.Cut(field.Tag.Get("hcl"), ","); hclName != "" && strings.EqualFold(hclName, key) {
			return fmt.Sprintf(": in JSON it is called %q", field.Name)
		}
		names = append(names, field.Name)
	}
	return didYouMean(key, names, ": remove it")
}
