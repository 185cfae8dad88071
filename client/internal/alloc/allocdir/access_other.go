//go:build !linux

package allocdir

import (
	"errors"
	"io/fs"
)

func allowSearch(string, fs.FileMode, []uint32) error { return errors.ErrUnsupported }
