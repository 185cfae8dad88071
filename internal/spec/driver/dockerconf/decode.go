package dockerconf

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/base/suggest"
)

// elsewhere has the remedy for keys that people bring from Compose files.
var elsewhere = map[string]string{
	"env":         `move it out of config, to an "env" block of the task`,
	"environment": `use an "env" block of the task`,
	"user":        "move it out of config, to the task",
	"restart":     `use a "restart" block of the task`,
	"depends_on":  `order tasks with a "lifecycle" block`,
}

// decoder fills a Task from JSON values. As in HCL, scalars convert to one
// another, and a block or a map arrives as a list of objects.
type decoder struct {
	// early is set before references are filled in.
	early    bool
	problems []Problem
}

func (d *decoder) task(block map[string]any) (*Task, []Problem) {
	task := new(Task)
	d.fields("", block, reflect.ValueOf(task).Elem())
	if image := block["image"]; image == nil || image == "" {
		d.fail("image", `is required: add config { image = "..." }`)
	}
	if len(d.problems) == 0 {
		d.relate(task)
	}
	return task, d.problems
}

// fail continues a sentence that starts with the setting's path.
func (d *decoder) fail(path, format string, args ...any) {
	key, _, _ := strings.Cut(path, ".")
	d.problems = append(d.problems, Problem{key, "the docker setting " + strconv.Quote(path) + " " + fmt.Sprintf(format, args...)})
}

// pending reports whether text can only be judged on the node.
func (d *decoder) pending(text string) bool { return d.early && strings.Contains(text, "${") }

func (d *decoder) fields(prefix string, block map[string]any, out reflect.Value) {
	known := map[string]reflect.StructField{}
	for field := range out.Type().Fields() {
		known[field.Tag.Get("key")] = field
	}
	for _, key := range slices.Sorted(maps.Keys(block)) {
		field, ok := known[key]
		if !ok {
			d.fail(prefix+key, "does not exist: %s", remedy(prefix+key, key, slices.Sorted(maps.Keys(known))))
			continue
		}
		target := out.FieldByIndex(field.Index)
		d.value(prefix+key, block[key], target)
		choices := strings.Fields(field.Tag.Get("of"))
		if text := target.String(); len(choices) > 0 && text != "" && !d.pending(text) && !slices.Contains(choices, text) {
			d.fail(prefix+key, "cannot be %.60q: use %s", text, strings.Join(choices, ", "))
		}
	}
}

func remedy(path, key string, known []string) string {
	if advice, ok := elsewhere[path]; ok {
		return advice
	}
	if meant := suggest.Closest(key, known); meant != "" {
		return fmt.Sprintf("did you mean %q?", meant)
	}
	return "remove it, or see docs/drivers.md for the settings"
}

func (d *decoder) value(path string, value any, out reflect.Value) {
	_, fromText := out.Addr().Interface().(encoding.TextUnmarshaler)
	switch kind := out.Kind(); {
	case value == nil:
	case !fromText && kind == reflect.Slice:
		d.list(path, value, out)
	case !fromText && (kind == reflect.Map || kind == reflect.Struct):
		d.object(path, value, out)
	default:
		d.scalar(path, value, out)
	}
}

func (d *decoder) list(path string, value any, out reflect.Value) {
	if block, ok := value.(map[string]any); ok {
		value = []any{block}
	}
	items := reflect.ValueOf(value)
	if items.Kind() != reflect.Slice {
		d.fail(path, "takes a list in [ ], or blocks")
		return
	}
	out.Set(reflect.MakeSlice(out.Type(), items.Len(), items.Len()))
	for i := range items.Len() {
		if item := items.Index(i).Interface(); item == nil || item == "" && out.Type().Elem() != reflect.TypeFor[string]() {
			d.fail(path, "has an empty item: remove it")
		} else {
			d.value(path, item, out.Index(i))
		}
	}
}

// object merges repeated blocks.
func (d *decoder) object(path string, value any, out reflect.Value) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			d.object(path, item, out)
		}
	case map[string]any:
		if out.Kind() == reflect.Struct {
			d.fields(path+".", value, out)
			return
		}
		if out.IsNil() {
			out.Set(reflect.MakeMap(out.Type()))
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			entry := reflect.New(out.Type().Elem()).Elem()
			d.value(path+"."+key, value[key], entry)
			out.SetMapIndex(reflect.ValueOf(key), entry)
		}
	default:
		d.fail(path, "takes a block in { }")
	}
}

func (d *decoder) scalar(path string, value any, out reflect.Value) {
	var text string
	switch value := value.(type) {
	case float64:
		text = strconv.FormatFloat(value, 'f', -1, 64)
	case string, bool, int, int64, uint64:
		text = fmt.Sprint(value)
	default:
		d.fail(path, "takes a single value, not a list or a block")
		return
	}
	if out.Type() == reflect.TypeFor[string]() {
		out.SetString(text)
	} else if text != "" && !d.pending(text) {
		if err := parse(text, out); err != nil {
			d.fail(path, "cannot be %.100q: %v", text, err)
		}
	}
}

func parse(text string, out reflect.Value) error {
	switch target := out.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *time.Duration:
		*target, _ = time.ParseDuration(text)
		if *target <= 0 {
			return errors.New(`write a duration such as "10m"`)
		}
	case *bool:
		var err error
		*target, err = strconv.ParseBool(text)
		if err != nil {
			return errors.New("write true or false")
		}
	default:
		// Docker's own fields are signed.
		bits := min(out.Type().Bits(), 63)
		n, err := strconv.ParseUint(text, 10, bits)
		if err != nil {
			return fmt.Errorf("write a whole number from 0 to %d", uint64(1)<<bits-1)
		}
		out.SetUint(n)
	}
	return nil
}
