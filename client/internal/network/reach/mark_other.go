//go:build !linux

package reach

import "syscall"

func markAsCheck(string, string, syscall.RawConn) error { return nil }
