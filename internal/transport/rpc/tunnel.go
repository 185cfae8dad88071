package rpc

import (
	"context"
	"errors"
	"io"
	"net"
	"time"
)

// A node is connected to one server. The others reach it through that one.

// ErrNodeNotHere means that a server has no connection to a node.
var ErrNodeNotHere = errors.New("the node is not connected to this server")

// HandleTunnels lets other servers reach the nodes that dial can. It must precede Serve.
func (s *Server) HandleTunnels(dial func(nodeID string) (net.Conn, error)) { s.dialNode = dial }

func (s *Server) serveTunnel(stream net.Conn) {
	var nodeID [idLength]byte
	if readPreamble(stream, nodeID[:]) != nil || s.dialNode == nil {
		return
	}
	node, err := s.dialNode(string(nodeID[:]))
	if err != nil {
		return
	}
	defer node.Close()
	if _, err := stream.Write([]byte{answerResult}); err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(node, stream)
		node.Close()
		stream.Close() // the other copy may be waiting for a caller who has left
	}()
	_, _ = io.Copy(stream, node)
}

// DialNode opens an HTTP connection to a node through the client's server.
func (c *Client) DialNode(ctx context.Context, nodeID string) (net.Conn, error) {
	stream, _, err := c.open(ctx, streamNode)
	if err != nil {
		return nil, err
	}
	stop := interruptible(ctx, stream)
	var answer [1]byte
	_, err = io.WriteString(stream, nodeID)
	if err == nil {
		_, err = io.ReadFull(stream, answer[:])
	}
	if !stop() || err != nil {
		stream.Close()
		return nil, ErrNodeNotHere
	}
	return stream, stream.SetDeadline(time.Time{})
}
