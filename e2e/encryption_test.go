package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// conversation goes on between two stations until it is closed. Nothing in it is sent twice.
type conversation struct {
	conn    net.Conn
	rounds  atomic.Int64
	failure chan error
}

func converse(from *station, network, address string, size int) *conversation {
	c := &conversation{failure: make(chan error, 1)}
	must.NoError(from.t, from.inside(func() (err error) {
		c.conn, err = net.Dial(network, net.JoinHostPort(address, fmt.Sprint(echoPort)))
		return err
	}))
	from.t.Cleanup(func() { c.conn.Close() })
	go func() {
		var err error
		for message := bytes.Repeat([]byte("x"), size); err == nil; time.Sleep(2 * time.Millisecond) {
			_, err = c.conn.Write(message)
			err = errors.Join(err, c.conn.SetReadDeadline(time.Now().Add(30*time.Second)))
			if err == nil {
				_, err = io.ReadFull(c.conn, message)
			}
			if err == nil {
				c.rounds.Add(1)
			}
		}
		c.failure <- fmt.Errorf("%s to %s, after %d rounds: %w", network, address, c.rounds.Load(), err)
	}()
	return c
}

func mustGoOn(t *testing.T, conversations []*conversation) {
	t.Helper()
	for _, c := range conversations {
		for from := c.rounds.Load(); c.rounds.Load() < from+3; time.Sleep(time.Millisecond) {
			select {
			case err := <-c.failure:
				t.Fatal(err)
			default:
			}
		}
	}
}

func (s *station) echoStreams() {
	var listener net.Listener
	must.NoError(s.t, s.inside(func() (err error) {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv6unspecified, Port: echoPort})
		return err
	}))
	s.t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn) // The caller tells.
			}()
		}
	}()
}

func TestAReleasedClusterChangesToWireGuardAndRotatesKeysUnderTraffic(t *testing.T) {
	testenv.Root(t)
	release := testenv.Release(t, feature.Released)
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2)
	server, early, late := c.servers[0], c.clients[0], c.clients[1]
	server.configure("network", dualStack)
	for _, a := range c.agents() {
		a.binary = release
	}
	c.start()
	server.submit(job{name: "mesh", count: 2, group: onBridge})
	stations := c.stations("mesh", 2, map[string]*station{})
	talk(1450, stations...)
	stations[1].echoStreams()
	var calls []*conversation
	for _, address := range stations[1].addresses {
		calls = append(calls, converse(stations[0], "tcp", address, 20000), converse(stations[0], "udp", address, 100))
	}
	earlyID, lateID := early.nodeID(), late.nodeID()
	restart := func(a *agent) {
		must.Zero(t, a.process.end(syscall.SIGTERM))
		a.binary = program("berth")
		a.start()
	}

	t.Log("a released client is named, and keeps VXLAN")
	server.configure("backend", `server { cluster_network {
	  backend      = "wireguard"
	  key_rotation = "1s"
	} }`)
	restart(server)
	restart(early)
	server.shows("runs a release without WireGuard: upgrade it", "node", "status", lateID)
	server.shows("changing over, not encrypted, key ", "node", "status", earlyID)
	mustGoOn(t, calls)

	t.Log("VXLAN goes once it is upgraded, and so do the first keys")
	keyOf := func(id string) string {
		return regexp.MustCompile(`, key \S+`).FindString(server.berth("node", "status", id))
	}
	first := keyOf(earlyID)
	restart(late)
	for _, client := range c.clients {
		eventually(t, func() error {
			if links := client.succeed("ip", "link"); strings.Contains(links, "berth.vx") || keyOf(earlyID) == first {
				return errors.New("the first tunnels are still there:\n" + links)
			}
			return nil
		})
	}
	talk(1440, stations...)
	mustGoOn(t, calls)

	t.Log("a rotation waits for a node whose agent is down")
	late.kill()
	server.shows("The cluster keeps its old tunnel", "node", "status", lateID)
	mustGoOn(t, calls)
	stuck := keyOf(earlyID)
	late.start()
	eventually(t, func() error {
		if keyOf(earlyID) == stuck {
			return errors.New("the rotation still waits")
		}
		return nil
	})
	mustGoOn(t, calls)

	t.Log("a purged node is shut out")
	late.kill()
	_, _, err := server.api.Nodes().Purge(lateID, nil)
	must.NoError(t, err)
	eventually(t, func() error {
		if routes := early.succeed("ip", "route", "show", "proto", "98"); routes != "" {
			return errors.New("there are still routes: " + routes)
		}
		return nil
	})
}
