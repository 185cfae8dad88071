package jobtemplate

import (
	"fmt"
	"reflect"
)

const (
	// maxWeight leaves room for the longest list that a template can count out.
	maxWeight = 4 * MaxSize
	// elementWeight is about what a value takes besides its text.
	elementWeight = 16
	maxValueDepth = 100
)

var errTooHeavy = fmt.Errorf("a value is larger than %d MiB, or nested more than %d deep", maxWeight>>20, maxValueDepth)

// scale measures values as if they were written out: what is held twice counts twice.
type scale struct{ bytes, elements int }

// weigh stops at the limit, so it is quick even where writing the values out is not.
func weigh(values ...reflect.Value) (s scale, err error) {
	for _, value := range values {
		if !s.add(value, 0) {
			return s, errTooHeavy
		}
	}
	return s, nil
}

func (s *scale) add(value reflect.Value, depth int) (fits bool) {
	for value.Kind() == reflect.Interface || value.Kind() == reflect.Pointer {
		value = value.Elem()
	}
	s.elements++
	s.bytes += elementWeight + depth // some formats indent it
	if fits = depth <= maxValueDepth; !fits {
		return false
	}
	switch value.Kind() {
	case reflect.String:
		s.bytes += value.Len()
	case reflect.Slice, reflect.Array:
		for i := 0; fits && i < value.Len(); i++ {
			fits = s.add(value.Index(i), depth+1)
		}
	case reflect.Map:
		for entry := value.MapRange(); fits && entry.Next(); {
			fits = s.add(entry.Key(), depth+1) && s.add(entry.Value(), depth+1)
		}
	case reflect.Struct:
		for i := 0; fits && i < value.NumField(); i++ {
			// Nothing writes out what is behind a private pointer, such as an item's variable.
			if field := value.Field(i); field.CanInterface() || field.Kind() != reflect.Pointer {
				fits = s.add(field, depth+1)
			}
		}
	}
	return fits && s.bytes <= maxWeight
}

// printable passes on a value that is about to be printed.
func printable(value reflect.Value) (reflect.Value, error) {
	_, err := weigh(value)
	return value, err
}
