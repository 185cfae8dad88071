package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/suggest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// derived lists the fields that Nomad's tools and servers fill in by themselves
// and that Berth does not keep. They say nothing that the rest does not.
var derived = map[reflect.Type][]string{
	reflect.TypeFor[structs.Service]():       {"Namespace"},
	reflect.TypeFor[structs.ScalingPolicy](): {"TargetKey"},
	reflect.TypeFor[structs.JobSubmission](): {"JobID", "Namespace", "Version", "JobModifyIndex"},
	reflect.TypeFor[structs.Namespace]():     {"Hash"},
	reflect.TypeFor[structs.NodePool]():      {"Hash"},
	reflect.TypeFor[api.Volume]():            {"ResourceExhausted"},
	reflect.TypeFor[api.ACLToken]():          {"Hash"},
	reflect.TypeFor[api.ACLPolicy]():         {"Hash", "RulesJSON"},
	reflect.TypeFor[api.SearchRequest]():     {"Region", "Namespace", "AllowStale", "AuthToken"},
}

// decodeJSON reads body into out. It refuses a field that out has no place
// for, unless the field is empty and so asks for nothing.
func decodeJSON(body []byte, out any) error {
	strict := json.NewDecoder(bytes.NewReader(body))
	strict.DisallowUnknownFields()
	if strict.Decode(out) == nil && len(bytes.TrimSpace(body[strict.InputOffset():])) == 0 {
		return nil
	}
	if len(bytes.TrimSpace(body)) == 0 {
		return invalid("the request has no body: send JSON")
	}
	reflect.ValueOf(out).Elem().SetZero()
	var tree any
	if err := json.Unmarshal(body, &tree); err != nil {
		return invalid("the request is not valid JSON: %w", err)
	}
	if err := json.Unmarshal(body, out); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
			return invalid("field %s must be %s, not %s", wrong.Field, describeType(wrong.Type), wrong.Value)
		}
		return invalid("the request must be a JSON object of the route's fields: %w", err)
	}
	return checkFields(tree, reflect.TypeOf(out), "")
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		return "an object"
	case reflect.Slice:
		return "an array"
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	default:
		return fmt.Sprintf("a number (%s)", t)
	}
}

// checkFields looks for unknown fields in a JSON value that was read into type t.
func checkFields(value any, t reflect.Type, path string) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if list, ok := value.([]any); ok && t.Kind() == reflect.Slice {
		for i, item := range list {
			if err := checkFields(item, t.Elem(), fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return err
			}
		}
	}
	object, ok := value.(map[string]any)
	if !ok || t.Kind() == reflect.Interface {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		place := strings.TrimPrefix(path+"."+key, ".")
		if inner := memberType(t, key); inner != nil {
			if err := checkFields(object[key], inner, place); err != nil {
				return err
			}
		} else if !isEmpty(object[key]) && !slices.Contains(derived[t], key) {
			return invalid("Berth does not know the field %s%s", place, suggestField(t, key))
		}
	}
	return nil
}

// memberType returns the type that a key of a JSON object is read into, or nil.
func memberType(t reflect.Type, key string) reflect.Type {
	if t.Kind() == reflect.Map {
		return t.Elem()
	}
	field, ok := t.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, key) })
	if !ok || field.Anonymous {
		return nil
	}
	return field.Type
}

func suggestField(t reflect.Type, key string) string {
	if _, wraps := t.FieldByName("Job"); wraps && memberType(reflect.TypeFor[structs.Job](), key) != nil {
		return `; a job goes inside {"Job": ...}`
	}
	var names []string
	for _, field := range reflect.VisibleFields(t) {
		names = append(names, field.Name)
	}
	if meant := suggest.Closest(key, names); meant != "" {
		return fmt.Sprintf("; did you mean %s?", meant)
	}
	return ": remove it"
}

func isEmpty(value any) bool {
	switch value := value.(type) {
	case nil:
		return true
	case []any:
		return len(value) == 0
	case map[string]any:
		return len(value) == 0
	default:
		return reflect.ValueOf(value).IsZero()
	}
}
