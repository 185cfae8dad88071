//go:build !linux

package isolated

func recursivelyReadOnly() bool { return false }
