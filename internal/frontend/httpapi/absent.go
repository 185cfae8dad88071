package httpapi

import "regexp"

// absentFeatures are routes of Nomad's whose callers can be told what to do instead. They are
// matched before Berth's own, since the path of a version tag would pass for a job's ID.
var absentFeatures = []struct {
	path   *regexp.Regexp
	answer error
}{
	{regexp.MustCompile(`^/v1/job/.+/versions/[^/]+/tag$`), invalid("Berth has no version tags: name a version by its number")},
	{
		regexp.MustCompile(`^/v1/volume/host/`),
		invalid("Berth has no dynamic host volumes: declare a host_volume in the client's configuration"),
	},
	{regexp.MustCompile(`^/v1/scaling/`), invalid(`Berth does not serve scaling policies: change a count with "berth job scale"`)},
}

// absentFeature names the feature that an escaped path belongs to if Berth lacks it, or returns nil.
func absentFeature(path string) error {
	for _, feature := range absentFeatures {
		if feature.path.MatchString(path) {
			return feature.answer
		}
	}
	return nil
}
