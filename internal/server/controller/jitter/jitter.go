// Package jitter is the controllers' source of chance. It follows from who asks
// and when, and not from the order in which goroutines run, so a simulation replays.
package jitter

import (
	"hash/crc32"
	"math/rand/v2"
	"time"
)

// For returns numbers that differ with the key and the time.
func For(key string) *rand.Rand {
	return rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(key))), uint64(time.Now().UnixNano())))
}

// Below returns a time that is shorter than limit, which must be positive.
func Below(limit time.Duration, key string) time.Duration {
	return time.Duration(For(key).Int64N(int64(limit)))
}
