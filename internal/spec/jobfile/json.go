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
		return document.Position{Source: file.name}.Errorf("a JSON job has no variables: remove -var and -var-file")
	}
	root, err := document.Parse(file.name, source, document.JSON)
	if err != nil {
		return err
	}
	var target any = file.Job
	job, prefix := root, ""
	for _, field := range root.Fields {
		if strings.EqualFold(field.Name, "Job") {
			target = &envelope{file.Job}
			job = field.Value
			prefix = "Job"
		}
	}
	if root.Shape != document.Object || job.Shape == document.Null {
		return root.At.Errorf(`the file has no job: write {"Job": {...}}`)
	}
	scan := jsonScan{lines: positions{}}
	scan.value(root, reflect.TypeOf(target), "")
	if len(scan.problems) > 0 {
		return scan.problems.Err()
	}
	if err := json.Unmarshal(source, target); err != nil {
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			line := 1 + bytes.Count(source[:max(mismatch.Offset-1, 0)], []byte("\n"))
			return document.Position{Source: file.name, Line: line}.Errorf("%s", mismatchMessage(mismatch))
		}
		return root.At.Errorf("%v", err)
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
	lines    positions
	problems document.Problems
}

// value checks v against t, which is nil for a value of any shape.
func (s *jsonScan) value(v document.Value, t reflect.Type, path string) {
	if v.Shape != document.Null {
		s.lines[path] = v.At.Line
	}
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	var itemType reflect.Type
	if t != nil && t.Kind() == reflect.Slice {
		itemType = t.Elem()
	}
	for i, item := range v.Items {
		s.value(item, itemType, itemPath(path, i))
		if item.Shape == document.Null && itemType != nil {
			s.problems.Addf(item.At, "%s is null: remove it from the list", itemPath(path, i))
		}
	}
	seen := map[string]bool{}
	for _, field := range v.Fields {
		name, member, known := memberOf(t, field.Name)
		if seen[name] {
			s.problems.Addf(field.At, "%q is set twice in one object: remove one", field.Name)
		}
		seen[name] = true
		s.value(field.Value, member, childPath(path, name))
		if !known && (!isEmpty(field.Value) || !slices.Contains(formerFields, field.Name)) {
			s.problems.Addf(field.At, "%s has no field %q%s", cmp.Or(path, "the job"), field.Name, fieldAdvice(t, field.Name))
		}
	}
}

func isEmpty(v document.Value) bool {
	isZero := v.Text == "" || !v.Quoted && (v.Text == "false" || v.Text == "0")
	return v.Shape == document.Null || v.Shape == document.Scalar && isZero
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
	return document.DidYouMean(key, names, ": remove it")
}
