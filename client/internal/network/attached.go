package network

import (
	"path/filepath"
	"slices"
)

// HasAttached reports whether the saved files show an allocation on a network. It needs no running client.
func (m *Manager) HasAttached(mode string) bool {
	ids, _ := m.Attached() // What cannot be read shows nothing.
	return slices.ContainsFunc(ids, func(id string) bool {
		a, err := spares(filepath.Join(m.allocsDir(), id)).Load(spareName)
		return err == nil && slices.ContainsFunc(a.Networks, func(n Network) bool { return n.Mode == mode })
	})
}
