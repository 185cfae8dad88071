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
	got := c.Client.Artifacts
	must.Eq(t, []time.Duration{90 * time.Second, math.MaxInt64}, []time.Duration{got.HTTPTimeout, got.GitTimeout})
	must.Eq(t, []int64{15e8, 2048, math.MaxInt64}, []int64{got.DownloadBytes, got.UnpackedBytes, got.UnpackedFiles})
	must.Eq(t, []string{"A", "B"}, got.Environment)
	for _, size := range []string{"lots", "-1MB", "99999999PB"} {
		_, err = load(map[string]string{"http_max_size": size})
		must.ErrorContains(t, err, "is not a size")
	}
}
