package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

const ownLoginsOnly = "a download reads what any user of the node can, and has only its job's logins; remove the key"

func (c *Config) artifactKeys() rule.Keys {
	a := &c.Client.Artifacts
	return rule.Keys{
		"http_read_timeout":              limit(&a.HTTPTimeout, parseLimitTime),
		"git_timeout":                    limit(&a.GitTimeout, parseLimitTime),
		"http_max_size":                  limit(&a.DownloadBytes, parseSize),
		"decompression_size_limit":       limit(&a.UnpackedBytes, parseSize),
		"decompression_file_count_limit": limit(&a.UnpackedFiles, parseCount),
		"set_environment_variables": rule.Set(&a.Environment, func(names string) ([]string, error) {
			return strings.Fields(strings.ReplaceAll(names, ",", " ")), nil
		}),
		"disable_artifact_inspection":      absent("an artifact's links must stay inside it"),
		"disable_filesystem_isolation":     absent(ownLoginsOnly),
		"filesystem_isolation_extra_paths": absent(ownLoginsOnly),
	}.With(unused, "gcs_timeout hg_timeout s3_timeout")
}

// limit takes 0 for no limit, as Nomad does.
func limit[T ~int64](target *T, parse func(string) (T, error)) rule.Rule {
	return rule.Parsed(parse, func(value T) {
		*target = value
		if value == 0 {
			*target = math.MaxInt64
		}
	})
}

func parseLimitTime(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, fmt.Errorf(`%q is not a duration such as "30m", or 0 for no limit`, text)
	}
	return d, nil
}

func parseCount(text string) (int64, error) {
	count, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number, or 0 for no limit", text)
	}
	return int64(count), nil
}

var sizeForm = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgtp])(i?))?b?$`)

func parseSize(text string) (int64, error) {
	if match := sizeForm.FindStringSubmatch(strings.ToLower(text)); match != nil {
		size, _ := strconv.ParseFloat(match[1], 64) // at worst it is infinite
		if base := 1000.0; match[2] != "" {
			if match[3] != "" {
				base = 1024
			}
			size *= math.Pow(base, float64(strings.Index("kmgtp", match[2])+1))
		}
		if size < math.MaxInt64 {
			return int64(math.Ceil(size)), nil
		}
	}
	return 0, fmt.Errorf(`%q is not a size such as "500MB" or "2GiB", or 0 for no limit`, text)
}
