//go:build !linux

package testenv

import "testing"

// Isolate needs Linux, where it runs the test in namespaces of its own.
func Isolate(t *testing.T) bool {
	t.Helper()
	Missing(t, "Linux namespaces")
	return false
}
