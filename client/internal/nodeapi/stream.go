package nodeapi

import (
	"errors"
	"io"
	"net/http"
	"os"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
)

// The events of a file that is followed.
const (
	fileDeleted   = "file deleted"
	fileTruncated = "file truncated"
)

// stream serves a file in frames and, unless told otherwise, whatever is added to it.
func stream(w http.ResponseWriter, r *http.Request, status runner.Status) error {
	offset, fromEnd, err := startingPoint(r)
	if err != nil {
		return err
	}
	follow, err := flag(r, "follow")
	if err != nil {
		return err
	}
	follow = follow || r.URL.Query().Get("follow") == ""
	target, err := openRegular(r, status)
	if err != nil {
		return err
	}
	defer target.close()
	t := &tail{file: target.file, name: r.URL.Query().Get("path"), offset: min(offset, target.Size())}
	if fromEnd {
		t.offset = target.Size() - t.offset
	}
	deleted := false
	finished := func() bool {
		current, err := openRequested(r, status)
		current.close()
		deleted = err != nil || !os.SameFile(current.FileInfo, target.FileInfo)
		return !follow || deleted
	}
	streamFrames(w, r, false, finished, func(send func(frame) error) error {
		if err := t.drain(send); err != nil || !deleted {
			return err
		}
		return send(frame{File: t.name, Offset: t.offset, FileEvent: fileDeleted})
	})
	return nil
}

// tail is a position in an open file.
type tail struct {
	file   *os.File
	name   string
	offset int64
	buffer []byte
}

// drain sends what lies beyond the position. It starts over in a file that has shrunk.
func (t *tail) drain(send func(frame) error) error {
	if t.buffer == nil {
		t.buffer = make([]byte, maxFrameData)
	}
	if info, err := t.file.Stat(); err == nil && info.Size() < t.offset {
		t.offset = 0
		if err := send(frame{File: t.name, FileEvent: fileTruncated}); err != nil {
			return err
		}
	}
	for {
		n, err := t.file.ReadAt(t.buffer, t.offset)
		t.offset += int64(n)
		if n > 0 {
			if err := send(frame{Data: t.buffer[:n], File: t.name, Offset: t.offset}); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
