// Package names answers the look-ups of allocations: those of services from the node's mirror of the directory,
// and all others through their resolvers. One process does so for the whole node, and outlives the agent.
package names

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/resident"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

// patience is how long the responder may take to listen to the agent, before it is replaced.
const patience = 10 * time.Second

// Site is a place from which look-ups come.
type Site struct {
	// Network is the path of the network namespace, or empty for the host's. Listen is the address there.
	Network string `json:",omitempty"`
	Listen  netip.AddrPort
	// Callers, if valid, has the only addresses that are answered.
	Callers netip.Prefix `json:",omitzero"`
	// Namespace is tried first for a service's name without one. If it is empty, all queries are passed on.
	Namespace string `json:",omitempty"`
	// Servers, if any, take the place of the host's resolvers.
	Servers []netip.Addr `json:",omitempty"`
}

// Keeper is the agent's side of the responder. It starts none until there is a site.
type Keeper struct {
	process   *resident.Process
	directory string
	log       hclog.Logger
	lost      chan struct{}

	mu    sync.Mutex
	sites map[string]Site
	conn  *net.UnixConn // nil unless the responder has been given every site
}

// NewKeeper returns the keeper of the responder in dir, which reads the mirror's file. sites are those that an earlier agent added.
func NewKeeper(dir, mirrorFile string, sites map[string]Site, log hclog.Logger) *Keeper {
	return &Keeper{process: program.In(dir), directory: mirrorFile, log: log, lost: make(chan struct{}, 1), sites: sites}
}

// Add has a site answered from now on. It does not wait for a responder that is starting: queries do, in the sockets.
func (k *Keeper) Add(id string, site Site) error {
	sockets, err := site.open()
	if err != nil {
		return err
	}
	defer closeAll(sockets)
	k.mu.Lock()
	defer k.mu.Unlock()
	for range 2 { // the responder may have just died
		err = k.connect()
		if err == nil {
			err = k.send(&order{ID: id, Site: &site, Directory: k.directory}, sockets)
		}
		if err == nil {
			k.sites[id] = site
			break
		}
	}
	return err
}

// Remove has the responder let go of a site, if there is one, and so of its network namespace.
func (k *Keeper) Remove(id string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, known := k.sites[id]; !known {
		return
	}
	delete(k.sites, id)
	if k.conn == nil || k.send(&order{ID: id}, nil) != nil {
		notify.Send(k.lost)
	}
}

// Run keeps a responder of this build at work until ctx ends, and leaves it so.
func (k *Keeper) Run(ctx context.Context) {
	attempts := retry.Attempts{Log: k.log, Goal: "answer the look-ups of allocations"}
	for ctx.Err() == nil {
		if err := k.tend(); err != nil {
			attempts.Wait(ctx, err)
			continue
		}
		attempts.Succeeded()
		select {
		case <-ctx.Done():
		case <-k.lost:
			retry.Sleep(ctx, 50*time.Millisecond) // one that dies at once must not keep the node busy
		}
	}
}

// Close leaves the responder to itself. Without sites it ends.
func (k *Keeper) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.sites) == 0 && k.conn != nil {
		_ = k.process.Stop() // it also ends by itself
	}
	k.disconnect()
}

func (k *Keeper) tend() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.sites) == 0 && !k.process.Current() {
		return k.process.Stop()
	}
	return k.connect()
}

// connect brings the responder to have exactly the sites. The sockets for a new one are bound beside those of the
// old before that is ended, so no query finds its port closed.
func (k *Keeper) connect() error {
	if k.conn != nil {
		return nil
	}
	served := k.resume()
	opened := map[string][]*os.File{}
	for id, site := range k.sites {
		if _, has := served[id]; has {
			continue
		}
		sockets, err := site.open()
		if err != nil {
			k.log.Error("cannot answer an allocation's look-ups", "id", id, "error", err)
			continue
		}
		defer closeAll(sockets)
		opened[id] = sockets
	}
	if k.conn == nil {
		if err := k.replace(); err != nil {
			return err
		}
	}
	go k.awaitLoss(k.conn)
	for id := range served {
		if _, wanted := k.sites[id]; !wanted {
			if err := k.send(&order{ID: id}, nil); err != nil {
				return err
			}
		}
	}
	for id, sockets := range opened {
		if err := k.send(&order{ID: id, Site: new(k.sites[id]), Directory: k.directory}, sockets); err != nil {
			return err
		}
	}
	return nil
}

// resume connects to a responder of this build, if one answers, and returns its sites.
func (k *Keeper) resume() (served map[string]Site) {
	if !k.process.Current() {
		return nil
	}
	conn, err := k.process.Dial()
	if err != nil {
		return nil
	}
	err = errors.Join(conn.SetReadDeadline(time.Now().Add(patience)), json.NewDecoder(conn).Decode(&served), conn.SetReadDeadline(time.Time{}))
	if err != nil {
		conn.Close()
		return nil
	}
	k.conn = conn
	for id, site := range served {
		// A site on the host is not saved, since another name server may have its address after a reboot.
		if _, known := k.sites[id]; !known && site.Network == "" {
			k.sites[id] = site
		}
	}
	return served
}

func (k *Keeper) replace() (err error) {
	if err := k.process.Stop(); err != nil {
		return err
	}
	if _, err := k.process.Ensure(); err != nil {
		return err
	}
	k.conn, err = k.process.Dial()
	return err
}

func (k *Keeper) send(o *order, sockets []*os.File) error {
	err := k.conn.SetWriteDeadline(time.Now().Add(patience))
	if err == nil {
		err = send(k.conn, o, sockets)
	}
	if err != nil {
		k.disconnect()
		return fmt.Errorf("reach %s (%w): see %s", program.Name, err, k.process.Log())
	}
	return nil
}

func (k *Keeper) disconnect() {
	if k.conn != nil {
		k.conn.Close()
		k.conn = nil
	}
}

func (k *Keeper) awaitLoss(conn *net.UnixConn) {
	_, _ = io.Copy(io.Discard, conn) // any end of it is a loss
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.conn == conn {
		k.log.Warn("the process that answers look-ups has ended; starting another", "log", k.process.Log())
		k.disconnect()
	}
	notify.Send(k.lost)
}
