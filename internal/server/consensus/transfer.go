package consensus

import (
	"errors"
	"io"
	"time"
)

var errStalled = errors.New("its sender has stalled")

// transfer is an incoming snapshot that fails if its sender falls silent. Raft reads
// it in its loop, without a deadline, and would meanwhile take no part in an election.
type transfer struct {
	content *io.PipeReader
	feed    *io.PipeWriter
	timeout time.Duration
	ended   chan struct{}
}

func newTransfer(source io.Reader, timeout time.Duration) *transfer {
	content, feed := io.Pipe()
	t := &transfer{content, feed, timeout, make(chan struct{})}
	go func() {
		defer close(t.ended)
		_, err := io.Copy(feed, source)
		feed.CloseWithError(err)
		_, _ = io.Copy(io.Discard, source) // a broken connection is the transport's to notice
	}()
	return t
}

func (t *transfer) Read(buffer []byte) (int, error) {
	defer time.AfterFunc(t.timeout, func() { t.feed.CloseWithError(errStalled) }).Stop()
	return t.content.Read(buffer)
}

// skipRest returns once the source has ended.
func (t *transfer) skipRest() {
	t.content.Close()
	<-t.ended
}
