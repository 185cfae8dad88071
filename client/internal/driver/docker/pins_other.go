//go:build !linux

package docker

import (
	"errors"
	"os"
)

func pin(*os.Root, string, string) error { return errors.ErrUnsupported }

func unpin(string) {}
