//go:build !linux

package exec

func recursivelyReadOnly() bool { return false }
