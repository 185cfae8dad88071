package client

import (
	"cmp"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/fetch"
)

// ArtifactLimits bound each artifact that a task downloads. Zero means the default.
type ArtifactLimits struct {
	// HTTPTimeout and GitTimeout cover the download and the unpacking, and again the copying: 30 minutes.
	HTTPTimeout, GitTimeout time.Duration
	// DownloadBytes and UnpackedBytes are 100 GB, and UnpackedFiles 100,000.
	DownloadBytes, UnpackedBytes, UnpackedFiles int64
	// Environment names more of the agent's variables that a download is given.
	Environment []string
}

func (l ArtifactLimits) withDefaults() fetch.Limits {
	const timeout, size, files = 30 * time.Minute, 100e9, 100_000
	return fetch.Limits{
		HTTPTimeout: cmp.Or(l.HTTPTimeout, timeout), GitTimeout: cmp.Or(l.GitTimeout, timeout),
		DownloadBytes: cmp.Or(l.DownloadBytes, size), UnpackedBytes: cmp.Or(l.UnpackedBytes, size), UnpackedFiles: cmp.Or(l.UnpackedFiles, files),
		Environment: l.Environment,
	}
}
