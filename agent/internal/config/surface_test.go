package config

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	"github.com/berth-scheduler/berth/internal/testenv/surface"
)

func TestSurfaceOnlyGrows(t *testing.T) {
	surface.Check(t, "testdata/keys.txt", keysBelow(nil))
}

// keysBelow lists every key inside the block at path, at any depth.
func keysBelow(path []string) (all []string) {
	known := keysAt(path)
	for _, label := range []string{"NAME", "aws"} {
		if labelled := append(slices.Clip(path), label); known == nil && keysAt(labelled) != nil {
			return keysBelow(labelled)
		}
	}
	for name := range known {
		inner := append(slices.Clip(path), name)
		all = append(append(all, strings.Join(inner, ".")), keysBelow(inner)...)
	}
	return all
}

// keysAt applies an empty block at path, and returns the keys that it could have held.
func keysAt(path []string) (found rule.Keys) {
	d := &rule.Decoder{OnBlock: func(key string, known rule.Keys) {
		if key == strings.Join(path, ".") {
			found = known
		}
	}}
	rule.Block(defaults(false).topKeys())(d, "", document.Nest(path, document.Value{Shape: document.Object}))
	return found
}
