// Package driver says what the servers and the CLI know of a task driver, and decodes a task's config block.
// Each driver declares a Spec in a package of its own, and package drivers lists them.
package driver

import (
	"github.com/berth-scheduler/berth/internal/auth/consent"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Spec describes a driver.
type Spec struct {
	// Name is the driver's name in job files.
	Name string
	// Isolated is set if a task has a file system and a hostname of its own. A command in any other task is one on the node.
	Isolated bool
	// Containers is set if a task runs an image, on the engine's own network unless its network_mode is "host".
	Containers bool
	// MayMount is set if a task can be allowed to mount file systems, as a CSI node plugin must.
	MayMount bool
	// DefaultUser is who a task runs as unless it names another. It is empty if the node or the image decides.
	DefaultUser string

	// Check finds the problems of a task's config block, whose references are still to be filled in.
	Check func(*structs.TaskGroup, *structs.Task) []Problem

	// DeniedUsers is the node's setting that lists the users that the driver's tasks may not run as.
	DeniedUsers consent.Setting
	// Needs lists what a task's config asks of its node. It reads a faulty config as far as it goes, and may be nil.
	Needs func(consent.Task) []consent.Need
	// ConsentKeys are all the keys of the config that Needs reads.
	ConsentKeys []string
}

// Problem is a fault under one key of a config block.
type Problem struct {
	Key, Message string
	// Warning is set if the task can run all the same.
	Warning bool
}

func (p Problem) Error() string { return p.Message }
