package consent

import (
	"fmt"
	"regexp"

	"github.com/berth-scheduler/berth/internal/base/suggest"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

var driverName = regexp.MustCompile(`^[a-z0-9_-]{1,128}$`)

// CheckDriverName refuses a slip in a list of drivers, which would keep nobody from anything.
// A driver that Berth lacks passes, so that Nomad's files do.
func CheckDriverName(name string) error {
	switch meant := suggest.Closest(name, []string{execspec.Exec, execspec.RawExec, docker}); {
	case meant == name && name != "", name == "exec2":
	case meant != "" && len(name) <= len(meant)+2:
		return fmt.Errorf("there is no driver %q: did you mean %q?", name, meant)
	case !driverName.MatchString(name):
		return fmt.Errorf(`%q cannot name a driver: list each by itself in lower case, such as "raw_exec"`, name)
	}
	return nil
}
