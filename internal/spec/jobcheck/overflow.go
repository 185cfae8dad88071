package jobcheck

import (
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/berth-scheduler/berth/internal/base/horizon"
	"github.com/berth-scheduler/berth/internal/base/pattern"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// longDurations refuses each duration below v that would overflow on its way to a deadline,
// which would then have passed already, and each pattern that is too large to match.
func (r *review) longDurations(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return
		}
		switch block := v.Interface().(type) {
		case *structs.Constraint:
			r.pattern(block.Operand, &block.RTarget)
		case *structs.Affinity:
			r.pattern(block.Operand, &block.RTarget)
		default:
			r.longDurations(v.Elem())
		}
	case reflect.Slice:
		for i := range v.Len() {
			r.longDurations(v.Index(i))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			r.longDurations(v.Field(i))
		}
	case reflect.Int64:
		if v.Type() == reflect.TypeFor[time.Duration]() {
			if err := horizon.Check(time.Duration(v.Int())); err != nil {
				r.refuse(v.Addr().Interface(), err.Error())
			}
		}
	}
}

func (r *review) pattern(operator string, value *string) {
	if operator == structs.ConstraintRegex && pattern.TooLarge(*value) {
		r.refuse(value, pattern.ErrTooLarge.Error())
	}
}

// numbers refuses those that would wrap around on the way to the kernel.
func (r *review) numbers(task *structs.Task) {
	atMost := func(field *int, name string, most int64) {
		if field != nil && int64(*field) > most {
			r.refuse(field, fmt.Sprintf("%s can be at most %d, not %d", name, most, *field))
		}
	}
	atMost(&task.Resources.MemoryMaxMB, "memory_max (MB)", math.MaxInt32)
	for _, template := range task.Templates {
		atMost(template.Uid, "uid", math.MaxUint32-1)
		atMost(template.Gid, "gid", math.MaxUint32-1)
	}
}
