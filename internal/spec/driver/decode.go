package driver

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/suggest"
)

// Schema is the shape of a driver's config block, as the fields of T. These tags describe a field:
//
//	key       its key in the block
//	required  an example of its value, if the block must set it
//	of        the values that it is limited to
//	max       the highest number that it takes
//	only      the one driver that has it, where several share T
type Schema[T any] struct {
	Driver string
	// Advice has the remedy for keys that the driver lacks and that people try.
	Advice map[string]string
	// Validate checks what the type of a single value cannot. It runs once every value has been read.
	Validate func(*Decoder, *T)
}

// Check finds the problems of a block whose references are still to be filled in.
// A value that needs one of them to be read is left at zero.
func (s Schema[T]) Check(block map[string]any) (*T, []Problem) { return s.decode(block, true) }

// Decode reads a block whose references are filled in. With an error, it returns what it could read.
func (s Schema[T]) Decode(block map[string]any) (*T, error) {
	config, problems := s.decode(block, false)
	failures := make([]error, len(problems))
	for i, problem := range problems {
		failures[i] = problem
	}
	return config, errors.Join(failures...)
}

func (s Schema[T]) decode(block map[string]any, hasReferences bool) (*T, []Problem) {
	d := &Decoder{driver: s.Driver, advice: s.Advice, hasReferences: hasReferences}
	config := new(T)
	d.fields("", block, reflect.ValueOf(config).Elem())
	if len(d.problems) == 0 && s.Validate != nil {
		s.Validate(d, config)
	}
	return config, d.problems
}

// Decoder fills a struct from JSON values. As in HCL, scalars convert to one
// another, and a block or a map arrives as a list of objects.
type Decoder struct {
	driver        string
	advice        map[string]string
	hasReferences bool
	problems      []Problem
}

// Failf adds a problem. The format continues a sentence that starts with the setting's path.
func (d *Decoder) Failf(path, format string, args ...any) {
	key, _, _ := strings.Cut(path, ".")
	message := fmt.Sprintf("the %s setting %q %s", d.driver, path, fmt.Sprintf(format, args...))
	d.problems = append(d.problems, Problem{Key: key, Message: message})
}

// Pending reports whether text has a reference, so that only the node can check it.
func (d *Decoder) Pending(text string) bool { return d.hasReferences && strings.Contains(text, "${") }

// setting is a field of a Schema's struct, with its tags read.
type setting struct {
	key, example string
	choices      []string
	index        []int
	tag          reflect.StructTag
}

// settings are those of one struct, for one driver.
type settings struct {
	byKey    map[string]*setting
	required []*setting
}

type settingsKey struct {
	driver string
	shape  reflect.Type
}

// knownSettings spares each task of each job the reading of all tags. It maps a settingsKey to its *settings.
var knownSettings sync.Map

func settingsOf(driver string, shape reflect.Type) *settings {
	if known, ok := knownSettings.Load(settingsKey{driver, shape}); ok {
		return known.(*settings)
	}
	all := &settings{byKey: map[string]*setting{}}
	for field := range shape.Fields() {
		if only := field.Tag.Get("only"); only != "" && only != driver {
			continue
		}
		s := &setting{
			key: field.Tag.Get("key"), example: field.Tag.Get("required"), choices: strings.Fields(field.Tag.Get("of")),
			index: field.Index, tag: field.Tag,
		}
		all.byKey[s.key] = s
		if s.example != "" {
			all.required = append(all.required, s)
		}
	}
	knownSettings.Store(settingsKey{driver, shape}, all)
	return all
}

func (d *Decoder) fields(prefix string, block map[string]any, out reflect.Value) {
	known := settingsOf(d.driver, out.Type())
	for _, s := range known.required {
		if block[s.key] == nil || block[s.key] == "" {
			d.Failf(prefix+s.key, "is required: add config { %s = %q }", s.key, s.example)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(block)) {
		s := known.byKey[key]
		if s == nil {
			d.unknown(prefix+key, key, slices.Sorted(maps.Keys(known.byKey)))
			continue
		}
		target := out.FieldByIndex(s.index)
		d.value(prefix+key, block[key], target, s.tag)
		if len(s.choices) == 0 {
			continue
		}
		if text := target.String(); text != "" && !d.Pending(text) && !slices.Contains(s.choices, text) {
			d.Failf(prefix+key, "cannot be %.60q: use %s", text, strings.Join(s.choices, ", "))
		}
	}
}

func (d *Decoder) unknown(path, key string, known []string) {
	const maxListed = 10
	switch meant := suggest.Closest(key, known); {
	case d.advice[path] != "":
		d.Failf(path, "%s", d.advice[path])
	case meant != "":
		d.Failf(path, "does not exist: did you mean %q?", meant)
	case len(known) <= maxListed:
		d.Failf(path, "does not exist: use one of %s", strings.Join(known, ", "))
	default:
		d.Failf(path, "does not exist: remove it, or see docs/drivers.md for the settings")
	}
}

func (d *Decoder) value(path string, value any, out reflect.Value, tag reflect.StructTag) {
	_, fromText := out.Addr().Interface().(encoding.TextUnmarshaler)
	switch kind := out.Kind(); {
	case value == nil:
	case !fromText && kind == reflect.Slice:
		d.list(path, value, out)
	case !fromText && (kind == reflect.Map || kind == reflect.Struct):
		d.object(path, value, out)
	default:
		d.scalar(path, value, out, tag)
	}
}

func (d *Decoder) list(path string, value any, out reflect.Value) {
	if block, ok := value.(map[string]any); ok {
		value = []any{block}
	}
	items := reflect.ValueOf(value)
	if items.Kind() != reflect.Slice {
		d.Failf(path, "takes a list in [ ]")
		return
	}
	out.Set(reflect.MakeSlice(out.Type(), items.Len(), items.Len()))
	for i := range items.Len() {
		if item := items.Index(i).Interface(); item == nil || item == "" && out.Type().Elem() != reflect.TypeFor[string]() {
			d.Failf(path, "has an empty item: remove it")
		} else {
			d.value(path, item, out.Index(i), "")
		}
	}
}

// object merges repeated blocks.
func (d *Decoder) object(path string, value any, out reflect.Value) {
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
			d.value(path+"."+key, value[key], entry, "")
			out.SetMapIndex(reflect.ValueOf(key), entry)
		}
	default:
		d.Failf(path, "takes a block in { }")
	}
}

func (d *Decoder) scalar(path string, value any, out reflect.Value, tag reflect.StructTag) {
	var text string
	switch value := value.(type) {
	case float64:
		text = strconv.FormatFloat(value, 'f', -1, 64)
	case []any, []string, []map[string]any, map[string]any, map[string]string:
		d.Failf(path, "takes a single value, not a list or a block")
		return
	default:
		text = fmt.Sprint(value)
	}
	if out.Type() == reflect.TypeFor[string]() {
		out.SetString(text)
	} else if text != "" && !d.Pending(text) {
		if err := parse(text, out, tag); err != nil {
			d.Failf(path, "cannot be %.100q: %v", text, err)
		}
	}
}

func parse(text string, out reflect.Value, tag reflect.StructTag) error {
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
		highest := uint64(1)<<min(out.Type().Bits(), 63) - 1
		if limit, err := strconv.ParseUint(tag.Get("max"), 10, 63); err == nil {
			highest = limit
		}
		n, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, 63)
		if err != nil || n > highest {
			return fmt.Errorf("write a whole number from 0 to %d", highest)
		}
		out.Set(reflect.ValueOf(n).Convert(out.Type()))
	}
	return nil
}
