package version

import (
	"regexp"
	"runtime/debug"
	"strings"
)

const module = "github.com/berth-scheduler/berth"

// release leaves out pseudo-versions and builds with uncommitted changes.
var release = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[A-Za-z][0-9A-Za-z.]*)?$`)

// `go install` passes no -ldflags, but records the tag that it built.
func init() {
	if build, ok := debug.ReadBuildInfo(); ok {
		Number = resolve(Number, build.Main)
	}
}

func resolve(stamped string, main debug.Module) string {
	if strings.HasSuffix(stamped, "-dev") && main.Path == module && release.MatchString(main.Version) {
		return main.Version[1:]
	}
	return stamped
}
