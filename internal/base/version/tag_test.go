package version

import (
	"runtime/debug"
	"testing"

	"github.com/shoenig/test/must"
)

func TestOnlyAReleaseTagReplacesTheDevelopmentVersion(t *testing.T) {
	for built, want := range map[string]string{
		"v1.2.3": "1.2.3", "v1.2.3-rc.1": "1.2.3-rc.1", "(devel)": "1.0.0-dev", "v1.2.3+dirty": "1.0.0-dev",
		"v0.0.0-20260101000000-abcdefabcdef": "1.0.0-dev", "v1.2.3-rc.1.0.20260101000000-abcdefabcdef": "1.0.0-dev",
	} {
		must.Eq(t, want, resolve("1.0.0-dev", debug.Module{Path: module, Version: built}))
	}
	must.Eq(t, "2.0.0", resolve("2.0.0", debug.Module{Path: module, Version: "v1.2.3"}))
	must.Eq(t, "1.0.0-dev", resolve("1.0.0-dev", debug.Module{Path: "example.com/other", Version: "v1.2.3"}))
}
