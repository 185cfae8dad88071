// Package nodemeta keeps the meta that operators set on a running node, over
// that of its configuration.
package nodemeta

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"sync"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/pattern"
)

const (
	fileName = "meta"
	// maxBytes bounds what travels in each registration.
	maxBytes = 64 << 10
)

var dottedIdentifier = pattern.NewLazy(`^[\pL_][\pL\pN_-]*(\.[\pL_][\pL\pN_-]*)*$`)

// dynamic holds nil for a key of the configuration that is unset.
type dynamic map[string]*string

// Store is a node's meta. The maps that it returns are never changed.
type Store struct {
	file    durable.Dir[dynamic]
	changed func()

	mu      sync.Mutex
	current api.NodeMeta
}

// Open reads the saved meta. changed is called after each Apply.
func Open(stateDir string, static map[string]string, changed func()) (*Store, error) {
	s := &Store{file: durable.Dir[dynamic]{Path: stateDir, Format: 1}, changed: changed}
	saved, err := s.file.Load(fileName)
	if errors.Is(err, fs.ErrNotExist) {
		saved = &dynamic{}
	} else if err != nil {
		return nil, err
	}
	s.current = merge(static, *saved)
	return s, nil
}

func merge(static map[string]string, set dynamic) api.NodeMeta {
	merged := api.NodeMeta{Meta: map[string]string{}, Dynamic: set, Static: static}
	maps.Copy(merged.Meta, static)
	for key, value := range set {
		if value == nil {
			delete(merged.Meta, key)
		} else {
			merged.Meta[key] = *value
		}
	}
	return merged
}

// Get returns the meta and its two sources.
func (s *Store) Get() api.NodeMeta {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

// Apply sets keys, and unsets those with a nil value. It changes all or nothing.
func (s *Store) Apply(changes map[string]*string) (api.NodeMeta, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next, err := s.edited(changes)
	if err != nil {
		return api.NodeMeta{}, err
	}
	if err := s.file.Save(fileName, &next); err != nil {
		return api.NodeMeta{}, fmt.Errorf("save the node's meta: %w", err)
	}
	s.current = merge(s.current.Static, next)
	s.changed()
	return s.current, nil
}

func (s *Store) edited(changes map[string]*string) (dynamic, error) {
	if len(changes) == 0 {
		return nil, errkind.New(errkind.Invalid, `the request sets nothing: send {"Meta": {"key": "value"}}`)
	}
	next := dynamic(maps.Clone(s.current.Dynamic))
	for key, value := range changes {
		switch _, configured := s.current.Static[key]; {
		case !configured && !dottedIdentifier.MatchString(key):
			return nil, errkind.New(errkind.Invalid, "%q cannot be a meta key: use identifiers joined by dots, such as rack.row_1", key)
		case value == nil && !configured:
			delete(next, key)
		default:
			next[key] = value
		}
	}
	size := 0
	for key, value := range next {
		size += len(key)
		if value != nil {
			size += len(*value)
		}
	}
	if size > maxBytes {
		return nil, errkind.New(errkind.Invalid,
			"the node's dynamic meta would take %d bytes, and the limit is %d: unset some keys", size, maxBytes)
	}
	return next, nil
}
