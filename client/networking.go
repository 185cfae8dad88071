package client

import (
	"context"
	"sync"

	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/client/internal/network/conntrack"
	"github.com/berth-scheduler/berth/client/internal/network/mirror"
	"github.com/berth-scheduler/berth/client/internal/network/overlay"
	"github.com/berth-scheduler/berth/fingerprint"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// networking is the part of a client that looks after the host's network.
type networking struct {
	manager   *network.Manager
	conntrack *conntrack.Keeper
	overlay   *overlay.Overlay
	mirror    *mirror.Mirror
	link      *mirror.Link
}

// startNetworking precedes the fingerprint, which reports the settings in force.
func (c *Client) startNetworking() *network.Manager {
	config, n := c.config, &c.networking
	tracking := config.Conntrack
	tracking.Deferred = config.DeferHostChanges
	tracking.Root = "/"
	tracking.Log = config.Logger.Named("conntrack")
	n.conntrack = conntrack.Start(tracking)
	n.manager = network.New(config.Node, config.Logger.Named("network"))
	n.manager.SetDevices(config.ENI.Devices)
	n.manager.AfterNAT = n.conntrack.Need
	n.mirror = mirror.Open(n.manager.MirrorFile())
	n.link = &mirror.Link{Mirror: n.mirror, RPC: c.rpc, Credentials: c.credentials, Log: config.Logger.Named("network")}
	return n.manager
}

// ownAllocations is what the fingerprint needs to know of the node's allocations and trials.
func (c *Client) ownAllocations() fingerprint.Allocations {
	own := c.fleet.Allocations()
	// Where jobs choose their MAC addresses, a DHCP server may rightly ignore a trial's.
	if !c.config.DeferHostChanges && !c.consent.AllowsCNIArg("MAC") {
		own.AwaitsLease = c.networking.manager.AwaitsLease
	}
	return own
}

// openOverlay follows the fingerprint, which tells the node's address.
func (c *Client) openOverlay() (err error) {
	config, n := c.config, &c.networking
	n.manager.ReportProblems(func(problems map[string]string) {
		c.watcher.Report("network set-up", fingerprint.Layer{NetworkProblems: problems})
	})
	n.mirror.Subscribe("services", c.services.FollowDirectory)
	c.enforcePolicy()
	n.mirror.Subscribe("virtual addresses", n.manager.Balancing(c.credentials.NodeID))
	if err := n.manager.ResumeFirewall(); err != nil {
		return err
	}
	// The saved directory must be in the first table that is written. The link tries again what fails here.
	_ = n.mirror.CatchUp()
	if attached, _ := n.manager.Attached(); len(attached) > 0 {
		n.mirror.Need()
	}
	n.overlay, err = overlay.Open(overlay.Config{
		Settings: config.Node, Bridge: n.manager, Node: c.node, Report: c.watcher.SetBridge,
		Reserve:  func(ports []structs.HostListener) { c.watcher.Report("tunnels", fingerprint.Layer{Listeners: ports}) },
		Deferred: config.DeferHostChanges, Log: config.Logger.Named("network"),
	})
	if err == nil {
		n.manager.BeforeBridge = n.overlay.Need
	}
	return err
}

func (c *Client) runNetworking(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { c.networking.conntrack.Run(ctx) })
	loops.Go(func() { c.networking.manager.RunFirewall(ctx) })
	loops.Go(func() { c.networking.manager.RunServices(ctx) })
	loops.Go(func() { c.networking.overlay.Run(ctx) })
	loops.Go(func() { c.networking.overlay.Follow(ctx, c.rpc, c.credentials, c.uplink.Registered()) })
	loops.Go(func() { c.networking.link.Run(ctx, c.uplink.Registered()) })
	loops.Go(func() { c.networking.manager.RetryClosed(ctx) })
	loops.Go(func() { c.networking.manager.CollectGarbage(ctx) })
	loops.Go(func() { c.networking.manager.KeepNames(ctx) })
	loops.Go(func() { c.runENI(ctx) })
	loops.Wait()
}
