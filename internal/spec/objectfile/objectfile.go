// Package objectfile reads the files that describe one of the cluster's objects, such as a volume or a namespace.
// Each kind of file is one Kind.
package objectfile

import (
	"fmt"
	"slices"

	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// Kind declares a kind of file. Its keys are read without regard to case and underscores,
// so the same declaration reads HCL, HCL's JSON form, and the API's JSON.
type Kind[T any] struct {
	Syntax document.Syntax
	// Block is set if each object is a block of this type, whose label is its key "name".
	Block string
	// Scope, if set, is the key within whose value a block's name is unique.
	Scope string
	Keys  func(*T) rule.Keys
	// Computed has the keys that the server sets. They are passed over, so that its answer can be applied again.
	Computed []string
	// Otherwise may give the remedy for an unknown key.
	Otherwise string
	// Check, if set, examines an object whose keys could all be read.
	Check func(d *rule.Decoder, object *T, written document.Value)
}

// Placed is an object with its position in the file.
type Placed[T any] struct {
	Object *T
	At     document.Position
}

// Parse reads a file that describes one object. The text is as textfile returns it, and the error has a line for each mistake.
func (k Kind[T]) Parse(filename string, text []byte) (*T, error) {
	all, err := k.ParseAll(filename, text)
	if err != nil {
		return nil, err
	}
	if len(all) > 1 {
		return nil, all[1].At.Errorf("a file describes one %s: split it", k.Block)
	}
	return all[0].Object, nil
}

// ParseAll is Parse for a file that may have several blocks.
func (k Kind[T]) ParseAll(filename string, text []byte) (all []Placed[T], err error) {
	root, err := document.Parse(filename, text, k.Syntax)
	if err != nil {
		return nil, err
	}
	d := &rule.Decoder{Unique: true, Folded: true, Otherwise: k.Otherwise}
	objects := root.Elements()
	if k.Block != "" {
		objects = k.blocks(d, objects, document.StartsLikeJSON(text))
	} else if len(objects) != 1 || objects[0].Shape != document.Object {
		return nil, root.At.Errorf("the file must hold one JSON object")
	}
	for _, written := range objects {
		all = append(all, Placed[T]{k.read(d, written), written.At})
	}
	if len(all) == 0 && len(d.Problems) == 0 {
		d.Failf(document.Position{Source: filename}, `the file defines no %s: write %[1]s "NAME" { ... }`, k.Block)
	}
	if len(d.Problems) > 0 {
		return nil, d.Problems.Err()
	}
	return all, nil
}

func (k Kind[T]) read(d *rule.Decoder, written document.Value) *T {
	written.Fields = slices.DeleteFunc(written.Fields, func(field document.Field) bool {
		return slices.ContainsFunc(k.Computed, func(key string) bool { return rule.Fold(key) == rule.Fold(field.Name) })
	})
	object, before := new(T), len(d.Problems)
	rule.Block(k.Keys(object))(d, "", written)
	if k.Check != nil && len(d.Problems) == before { // a check would only repeat the problems
		k.Check(d, object, written)
	}
	return object
}

// blocks returns each object of a file with its label as the field "name". In JSON an object may have that form already.
func (k Kind[T]) blocks(d *rule.Decoder, roots []document.Value, isJSON bool) (objects []document.Value) {
	defined := map[[2]string]document.Position{}
	add := func(name document.Value, object document.Value) {
		key := [2]string{name.Text}
		if scope, isSet := fieldOf(object, k.Scope); isSet && k.Scope != "" {
			key[1] = scope.Text
		}
		if first, repeated := defined[key]; repeated {
			d.Failf(name.At, "%s %q is already defined at %s: rename one, or merge them", k.Block, name.Text, first)
		}
		defined[key] = name.At
		objects = append(objects, object)
	}
	labelled := func(d *rule.Decoder, _ string, v document.Value) {
		labels, isBlock := members(v)
		for _, label := range labels {
			fields, hasBody := members(label.Value)
			isBlock = isBlock && hasBody
			if isBlock {
				name := document.Field{Name: "name", Value: document.Value{At: label.At, Text: label.Name}}
				add(name.Value, document.Value{At: label.At, Shape: document.Object, Fields: slices.Insert(fields, 0, name)})
			}
		}
		if !isBlock || len(labels) == 0 {
			d.Failf(v.At, `a %s is a block with one name: write %[1]s "NAME" { ... }`, k.Block)
		}
	}
	outside := func(string) rule.Rule {
		return func(d *rule.Decoder, key string, v document.Value) {
			otherwise := fmt.Sprintf(`: this file takes only %s "NAME" { ... }`, k.Block)
			d.Failf(v.At, "unknown key %q%s", key, document.DidYouMean(key, []string{k.Block}, otherwise))
		}
	}
	for _, root := range roots {
		root.Fields, _ = members(root)
		root.Items = nil
		if name, flat := fieldOf(root, "name"); flat && isJSON {
			add(name, root)
		} else if root.Shape == document.Scalar {
			d.Failf(root.At, "the file must hold JSON objects")
		} else {
			rule.BlockOr(rule.Keys{k.Block: labelled}, outside)(d, "", root)
		}
	}
	return objects
}

// members leaves out the comments of HCL's JSON form.
func members(v document.Value) (fields []document.Field, isBlock bool) {
	fields, isBlock = v.Members()
	return slices.DeleteFunc(slices.Clone(fields), func(field document.Field) bool { return field.Name == "//" }), isBlock
}

func fieldOf(object document.Value, key string) (document.Value, bool) {
	for _, field := range object.Fields {
		if rule.Fold(field.Name) == rule.Fold(key) {
			return field.Value, true
		}
	}
	return document.Value{}, false
}
