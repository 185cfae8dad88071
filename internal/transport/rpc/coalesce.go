package rpc

import (
	"bytes"
	"net"
	"runtime"
	"sync"
	"time"
)

const (
	// maxUnsent is how much may wait to be sent before a write blocks.
	maxUnsent = 64 << 10
	// closeLinger is how long Close lets the last writes take.
	closeLinger = 100 * time.Millisecond
)

// sendBuffers are shared, so that an idle connection holds none.
var sendBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// coalescingConn sends the writes that come close together in one. yamux writes each frame by
// itself, a call has seven, and a system call costs more than all else that a small call does.
//
// A write that fails closes the connection, and later writes return its error.
type coalescingConn struct {
	net.Conn

	mu      sync.Mutex
	changed sync.Cond
	unsent  *bytes.Buffer // nil if empty
	sending bool
	err     error
}

func coalesce(conn net.Conn) *coalescingConn {
	c := &coalescingConn{Conn: conn}
	c.changed.L = &c.mu
	return c
}

func (c *coalescingConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.err == nil && c.unsent != nil && c.unsent.Len() >= maxUnsent {
		c.changed.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	if c.unsent == nil {
		c.unsent = sendBuffers.Get().(*bytes.Buffer)
	}
	if !c.sending {
		c.sending = true
		go c.send()
	}
	return c.unsent.Write(data)
}

func (c *coalescingConn) send() {
	for {
		runtime.Gosched() // whoever can run may have more to send
		batch := c.take()
		if batch == nil {
			return
		}
		_, err := batch.WriteTo(c.Conn)
		batch.Reset()
		sendBuffers.Put(batch)
		if err != nil {
			c.refuseWrites(err)
			c.Conn.Close()
		}
	}
}

// take returns what is unsent. If there is nothing, the sending is over.
func (c *coalescingConn) take() *bytes.Buffer {
	c.mu.Lock()
	defer c.mu.Unlock()
	batch := c.unsent
	c.unsent = nil
	c.sending = batch != nil
	c.changed.Broadcast()
	return batch
}

func (c *coalescingConn) refuseWrites(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = cause
	}
	c.changed.Broadcast()
}

// Close sends what was written first, unless the peer does not take it.
func (c *coalescingConn) Close() error {
	c.refuseWrites(net.ErrClosed)
	_ = c.SetWriteDeadline(time.Now().Add(closeLinger)) // if the connection is gone, no write waits
	c.mu.Lock()
	for c.sending {
		c.changed.Wait()
	}
	c.mu.Unlock()
	return c.Conn.Close()
}
