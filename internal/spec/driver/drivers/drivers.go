// Package drivers is the registry of task drivers, for all that reads a job. The client has the half that runs tasks.
package drivers

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/base/pattern"
	"github.com/berth-scheduler/berth/internal/base/suggest"
	"github.com/berth-scheduler/berth/internal/spec/driver"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

var all = []*driver.Spec{
	&dockerconf.Spec,
	&execspec.ExecSpec,
	&execspec.RawExecSpec,
}

// Names returns the drivers' names.
func Names() (names []string) {
	for _, spec := range all {
		names = append(names, spec.Name)
	}
	return names
}

// Lookup returns a driver's Spec. That of a driver which Berth lacks is empty, and so has no capability.
func Lookup(name string) driver.Spec {
	for _, spec := range all {
		if spec.Name == name {
			return *spec
		}
	}
	return driver.Spec{}
}

// Needs lists what a task asks of its node, beyond consent.DriverNeeds.
func Needs(task consent.Task) (needs []consent.Need) {
	spec := Lookup(task.Driver)
	user, _, _ := strings.Cut(task.User, ":")
	user = cmp.Or(user, spec.DefaultUser)
	for _, value := range []string{user, task.UID} {
		if number, err := strconv.Atoi(value); err == nil {
			value = strconv.Itoa(number) // "00" is root too
		}
		if spec.DeniedUsers != "" && value != "" {
			needs = append(needs, consent.Need{Setting: spec.DeniedUsers, What: fmt.Sprintf("the user %.60q", user), Value: value})
		}
	}
	if spec.Needs != nil {
		needs = append(needs, spec.Needs(task)...)
	}
	return needs
}

var driverName = pattern.NewLazy(`^[a-z0-9_-]{1,128}$`)

// CheckName refuses a misspelling in a list of drivers, which would keep nobody from anything.
// A driver that Berth lacks passes, so that Nomad's files do.
func CheckName(name string) error {
	switch meant := suggest.Closest(name, Names()); {
	case meant == name && name != "", name == "exec2":
	case meant != "" && len(name) <= len(meant)+2:
		return fmt.Errorf("there is no driver %q: did you mean %q?", name, meant)
	case !driverName.MatchString(name):
		return fmt.Errorf(`%q cannot name a driver: list each by itself in lower case, such as "raw_exec"`, name)
	}
	return nil
}
