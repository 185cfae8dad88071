// Package rule stores a document in Go values. A format is declared as a tree of rules, one for each key.
package rule

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

// Decoder collects what applying rules has to say. Its zero value is ready for use.
type Decoder struct {
	// Unique refuses a key that is set twice. Without it, applying rules to one source
	// after another merges them: scalars are replaced, and lists and maps grow.
	Unique bool
	// Folded matches keys without regard to case and underscores, so that the API's names fit too.
	Folded bool
	// Hint, if set, may know where an unknown key belongs.
	Hint func(name string) string
	// Otherwise is the remedy for an unknown key that is like no known one. By default they are listed.
	Otherwise string
	// OnBlock, if set, lets a test list the keys.
	OnBlock func(key string, known Keys)

	// Origins has where each key was last set.
	Origins  map[string]document.Position
	Problems document.Problems
	Warnings []string
	warned   map[string]bool
}

// Failf adds a problem.
func (d *Decoder) Failf(at document.Position, format string, args ...any) {
	d.Problems.Addf(at, format, args...)
}

// Warnf adds one warning for each key, however often it is set.
func (d *Decoder) Warnf(key string, at document.Position, format string, args ...any) {
	if d.warned == nil {
		d.warned = map[string]bool{}
	}
	if !d.warned[key] {
		d.warned[key] = true
		d.Warnings = append(d.Warnings, at.Errorf(format, args...).Error())
	}
}

// Rule stores the value of one key, which it gets as a path with dots.
type Rule func(d *Decoder, key string, v document.Value)

// Keys has the rules of a block.
type Keys map[string]Rule

// With gives every name in a space-separated list the same rule.
func (k Keys) With(r Rule, names string) Keys {
	for name := range strings.FieldsSeq(names) {
		k[name] = r
	}
	return k
}

// And adds other keys.
func (k Keys) And(others Keys) Keys {
	maps.Copy(k, others)
	return k
}

// Fold gives a file's key and the API's field the same spelling.
func Fold(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "")) }

// Entries applies the rule that ruleFor picks to each field of a block. JSON may
// write a block as a list of objects, and a null sets nothing.
func Entries(ruleFor func(name string) Rule) Rule {
	return func(d *Decoder, key string, v document.Value) {
		if v.Shape == document.Scalar {
			d.Failf(v.At, "%s must be a block, as in: %s { ... }", key, key[strings.LastIndex(key, ".")+1:])
		}
		for _, item := range v.Items {
			Entries(ruleFor)(d, key, item)
		}
		for _, field := range v.Fields {
			if field.Shape == document.Null {
				continue
			}
			if d.Origins == nil {
				d.Origins = map[string]document.Position{}
			}
			inner := strings.TrimPrefix(key+"."+field.Name, ".")
			d.Origins[inner] = field.At
			ruleFor(field.Name)(d, inner, field.Value)
		}
	}
}

// Block is the rule of a block that takes only the known keys.
func Block(known Keys) Rule {
	return BlockOr(known, func(name string) Rule {
		return func(d *Decoder, key string, v document.Value) {
			d.Failf(v.At, "unknown key %q%s", key, d.remedy(name, known))
		}
	})
}

func (d *Decoder) remedy(name string, known Keys) string {
	if d.Hint != nil && d.Hint(name) != "" {
		return ": " + d.Hint(name)
	}
	names := slices.Sorted(maps.Keys(known))
	return document.DidYouMean(name, names, ": "+cmp.Or(d.Otherwise, "use one of "+strings.Join(names, ", ")))
}

// BlockOr is the rule of a block that may have other keys than the known ones.
func BlockOr(known Keys, ruleForOther func(name string) Rule) Rule {
	return func(d *Decoder, key string, v document.Value) {
		if d.OnBlock != nil {
			d.OnBlock(key, known)
		}
		Entries(func(name string) Rule {
			if r, ok := known[name]; ok {
				return r
			}
			for other, r := range known {
				if d.Folded && Fold(other) == Fold(name) {
					return r
				}
			}
			return ruleForOther(name)
		})(d, key, v)
	}
}

// Optional is the rule of a block whose target is nil without it.
func Optional[T any](target **T, keysOf func(*T) Keys) Rule {
	return Once(func(d *Decoder, key string, v document.Value) {
		*target = cmp.Or(*target, new(T))
		Block(keysOf(*target))(d, key, v)
	})
}

// Repeated is the rule of a block that adds to a list each time that it is written.
func Repeated[T any](target *[]T, keysOf func(*T) Keys) Rule {
	return Each(func(d *Decoder, key string, v document.Value) {
		var item T
		Block(keysOf(&item))(d, key, v)
		*target = append(*target, item)
	})
}

// Each applies item to every element of a list, or to a lone value.
func Each(item Rule) Rule {
	return func(d *Decoder, key string, v document.Value) {
		for _, element := range v.Elements() {
			item(d, key, element)
		}
	}
}

// Once refuses a second use of a rule, if the Decoder is Unique.
func Once(r Rule) Rule {
	first := 0
	return func(d *Decoder, key string, v document.Value) {
		if d.Unique && first != 0 {
			d.Failf(v.At, "%s is already set on line %d: remove one", key, first)
			return
		}
		first = v.At.Line
		r(d, key, v)
	}
}
