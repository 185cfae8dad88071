package client

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"

	"github.com/berth-scheduler/berth/internal/api"
)

// SaveSnapshot copies an archive of the state to w, and checks that it is what the server sent.
func (c Client) SaveSnapshot(ctx context.Context, query url.Values, w io.Writer) error {
	response, err := c.send(ctx, http.MethodGet, "operator/snapshot", query, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, hash), response.Body); err != nil {
		return fmt.Errorf("receiving the snapshot: %w", err)
	}
	if response.Header.Get(api.HeaderDigest) != api.Digest(hash.Sum(nil)) {
		return errors.New("the snapshot does not match the Digest header that came with it: try again")
	}
	return nil
}

// RestoreSnapshot replaces the cluster's state with an archive's.
func (c Client) RestoreSnapshot(ctx context.Context, archive io.Reader) error {
	response, err := c.sendArchive(ctx, archive)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// sendArchive can try again with a file, but not with a pipe.
func (c Client) sendArchive(ctx context.Context, archive io.Reader) (*http.Response, error) {
	const path = "operator/snapshot"
	if file, ok := archive.(interface {
		io.ReaderAt
		io.Seeker
	}); ok {
		if start, err := file.Seek(0, io.SeekCurrent); err == nil {
			return c.send(ctx, http.MethodPut, path, nil, func() io.Reader { return io.NewSectionReader(file, start, math.MaxInt64-start) })
		}
	}
	return c.sendOnce(ctx, http.MethodPut, path, nil, archive)
}
