//go:build race

package sandbox

// The race detector slows work down, and takes more address space than any limit leaves.
const (
	slowdown          = 10
	limitAddressSpace = false
)
