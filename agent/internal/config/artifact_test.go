package config

import (
	"math"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestArtifactLimits(t *testing.T) {
	load := func(values map[string]string) (*Config, error) {
		var settings []Setting
		for key, value := range values {
			settings = append(settings, Setting{Key: []string{"client", "artifact", key}, Value: value})
		}
		return Load(true, nil, settings)
	}
	c, err := load(map[string]string{
		"http_read_timeout": "90s", "git_timeout": "0", "http_max_size": "1.5GB", "decompression_size_limit": "2 KiB",
		"decompression_file_count_limit": "0", "set_environment_variables": "A, B",
	})
	must.NoError(t, err)
	must.Eq(t, Artifact{
		HTTPTimeout: 90 * time.Second, GitTimeout: math.MaxInt64, DownloadBytes: 15e8, UnpackedBytes: 2048,
		UnpackedFiles: math.MaxInt64, Environment: []string{"A", "B"},
	}, c.Client.Artifact)
	for _, size := range []string{"lots", "-1MB", "99999999PB"} {
		_, err = load(map[string]string{"http_max_size": size})
		must.ErrorContains(t, err, "is not a size")
	}
}
