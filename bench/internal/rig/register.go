//go:build linux

package rig

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
)

// AddPassive makes nodes ready. They send nothing afterwards, so that only the servers are measured.
func (c *Cluster) AddPassive(ctx context.Context, nodes []Node) error {
	if c.System.Name == Nomad {
		connections := min(len(nodes), 32)
		return Each(ctx, connections, connections, func(ctx context.Context, first int) error {
			return c.registerOverRPC(ctx, nodes, first, connections)
		})
	}
	path := filepath.Join(c.Dir, "nodes.jsonl")
	if err := WriteNodes(path, nodes); err != nil {
		return err
	}
	return c.simulatePassive(ctx, "-nodes", path)
}

// AddPlainPassive is AddPassive for the nodes that Berth itself makes up, with 20,000 MHz and 32 GiB each.
func (c *Cluster) AddPlainPassive(ctx context.Context, count int) error {
	return c.simulatePassive(ctx, "-count", strconv.Itoa(count))
}

func (c *Cluster) simulatePassive(ctx context.Context, flag, value string) error {
	cmd := Command(ctx, c.System.Program, "node", "simulate", "-servers", c.RPCAddress(0), "-passive", flag, value)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("node simulate: %w\n%s", err, output)
	}
	return nil
}

// AddActive gives Berth its first nodes, which heartbeat, and report what they get as running and healthy.
func (c *Cluster) AddActive(ctx context.Context, count int) error {
	var servers []string // real nodes spread over all, and any of them can sign
	for slot := range c.Servers {
		servers = append(servers, c.RPCAddress(slot))
	}
	if _, err := c.spawn("node", "simulate", "-servers", strings.Join(servers, ","), "-count", strconv.Itoa(count)); err != nil {
		return err
	}
	return c.awaitNodes(ctx, count)
}

// CheckNodes fails unless just count nodes are ready.
func (a API) CheckNodes(ctx context.Context, count int) error {
	nodes, err := List[struct {
		Status  string
		Drivers map[string]struct{ Healthy bool }
	}](ctx, a, "nodes")
	ready := 0
	for _, node := range nodes {
		if node.Status == "ready" && node.Drivers["raw_exec"].Healthy {
			ready++
		}
	}
	if err == nil && ready != count {
		err = fmt.Errorf("%d of %d nodes are ready", ready, count)
	}
	return err
}

func (a API) awaitNodes(ctx context.Context, count int) error {
	return Retry(ctx, func() error {
		time.Sleep(time.Duration(count) * 100 * time.Microsecond) // a long list would slow those that still join
		return a.CheckNodes(ctx, count)
	})
}

// registerOverRPC registers every step'th node over one Nomad RPC connection:
// a byte that selects the protocol, then a msgpack header and body each way.
func (h Host) registerOverRPC(ctx context.Context, nodes []Node, first, step int) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", h.RPCAddress(0))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	handle := &codec.MsgpackHandle{}
	handle.RawToString = true
	handle.TypeInfos = codec.NewTypeInfos([]string{"codec"}) // ignore json tags
	w := bufio.NewWriter(conn)
	enc, dec := codec.NewEncoder(w, handle), codec.NewDecoder(bufio.NewReader(conn), handle)
	_ = w.WriteByte(0x01) // Flush reports any error

	for i := first; i < len(nodes); i += step {
		if err := errors.Join(
			enc.Encode(Object{"ServiceMethod": "Node.Register", "Seq": i}),
			enc.Encode(Object{"Region": "global", "Node": &nodes[i]}),
			w.Flush(),
		); err != nil {
			return err
		}
		var header struct{ Error string }
		var body any
		if err := errors.Join(dec.Decode(&header), dec.Decode(&body)); err != nil {
			return err
		}
		if header.Error != "" {
			return fmt.Errorf("Node.Register: %s", header.Error)
		}
	}
	return nil
}
