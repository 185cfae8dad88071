//go:build !linux

package allocdir

import "io/fs"

// MountSecrets needs Linux.
func (Dir) MountSecrets(string, int) error { return fs.ErrPermission }

// SecretsMounted needs Linux.
func (Dir) SecretsMounted(string) bool { return false }

func unmount(string) error { return fs.ErrPermission }
