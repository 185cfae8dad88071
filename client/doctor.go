package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/client/internal/network/overlay"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/cloud/aws/imds"
	"github.com/berth-scheduler/berth/internal/ops/doctor"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Diagnose says what a client with these settings could not do on this host. It
// changes nothing, and does not contact the servers.
func Diagnose(ctx context.Context, config Config) doctor.Report {
	var d diagnosis
	var err error
	d.config, err = config.complete()
	if runtime.GOOS != "linux" {
		err = errors.New("a client runs only on Linux: run a server or the CLI here")
	}
	if err != nil {
		d.Addf("client", doctor.Failure, "%v", err)
		return d.Report
	}
	d.Kernel(os.DirFS("/"))
	d.Check("cgroups", cgroup.Host().Check(), doctor.Warning, "memory and cpu can be limited")
	d.drivers(ctx)
	d.cores()
	d.node()
	d.storage()
	d.eni(ctx)
	return d.Report
}

type diagnosis struct {
	doctor.Report
	config Config
}

// failureIf weighs a problem by whether the configuration asks for the thing.
func failureIf(asked bool) doctor.Status {
	if asked {
		return doctor.Failure
	}
	return doctor.Warning
}

func (d *diagnosis) drivers(ctx context.Context) {
	usable := false
	for _, kind := range d.config.driverKinds(nil) {
		check := "driver " + kind.Name
		if kind.Off != "" {
			d.Addf(check, doctor.Skipped, "off: %s", kind.Off)
			continue
		}
		found, err := kind.Diagnose(ctx)
		d.Check(check, err, failureIf(kind.Required), found)
		usable = usable || err == nil
	}
	if !usable {
		d.Addf("drivers", doctor.Failure, "the node could run no task: fix or turn on one of the drivers above")
	}
}

// cores comes before node, whose CPU is less by the cores that are kept from tasks.
func (d *diagnosis) cores() {
	pinnable, whyNone := cgroup.Host().WouldPin(d.config.Exec.CgroupParent)
	node, err := d.config.Node.WithPinnableCores(pinnable, whyNone)
	switch {
	case err != nil:
		d.Addf("cores", doctor.Failure, "%v", err)
	case whyNone != nil:
		d.Addf("cores", doctor.Warning, "no task can reserve cores, which needs root and writable cpuset cgroups: %v", whyNone)
	default:
		d.config.Node = node
		d.Addf("cores", doctor.OK, "tasks can reserve %s", node.TaskCores())
	}
}

func (d *diagnosis) node() {
	// An agent may be running, whose allocations have taken devices from the host.
	attached := fingerprint.Allocations{UsesNetwork: network.New(d.config.Node, d.config.Logger).HasAttached}
	watcher, err := fingerprint.New(d.config.Node, d.config.Logger, attached)
	if err != nil {
		d.Addf("fingerprint", doctor.Failure, "%v", err)
		return
	}
	node := watcher.Node()
	has, reserved := node.NodeResources, node.ReservedResources
	cpu := has.Cpu.CpuShares - reserved.Cpu.CpuShares
	memory := has.Memory.MemoryMB - reserved.Memory.MemoryMB
	disk := has.Disk.DiskMB - reserved.Disk.DiskMB
	offer := fmt.Sprintf("%d MHz, %d MiB of memory and %d MiB of disk for tasks", cpu, memory, disk)
	if min(cpu, memory, disk) <= 0 {
		err = fmt.Errorf("only %s: lower the reserved block, or set cpu_total_compute", offer)
	}
	d.Check("resources", err, doctor.Failure, offer)
	obstacles := overlay.Obstacles(d.config.Node, node)
	for _, network := range has.Networks {
		if network.Mode == structs.NetworkModeBridge && obstacles != nil {
			network.Problem = strings.TrimPrefix(network.Problem+"; "+obstacles.Error(), "; ")
		}
		d.network(network)
	}
	for _, fault := range node.NetworkFaults {
		d.Addf("CNI file", doctor.Failure, "%s cannot be used until it is fixed: %s", fault.File, fault.Problem)
	}
	size, _ := strconv.ParseInt(node.Attributes["conntrack.max"], 10, 64)
	if size > 0 && size < d.config.Conntrack.Max && unix.Access("/proc/sys/net/netfilter/nf_conntrack_max", unix.W_OK) != nil {
		d.Addf("conntrack", doctor.Warning, "the table holds %d connections, and the agent may not raise that to %d: "+
			"set net.netfilter.nf_conntrack_max on the host, or lower conntrack.max", size, d.config.Conntrack.Max)
	}
}

func (d *diagnosis) network(network structs.NodeNetwork) {
	switch check := "network " + network.Mode; {
	case network.Problem != "":
		d.Addf(check, failureIf(network.Source != ""), "%s", network.Problem)
	case network.IP.IsValid():
		d.Addf(check, doctor.OK, "%s on %s", network.IP, network.Device)
	case network.NeedsAddresses:
		d.Addf(check, doctor.OK, "ready for addresses from a pool")
	case network.MaxAllocations > 0:
		d.Addf(check, doctor.OK, "ready, with room for %d, since %s", *network.Capacity(), network.LimitedBy)
	case network.AddressCapacity != nil:
		d.Addf(check, doctor.OK, "ready, with %d addresses not leased", *network.AddressCapacity)
	default:
		d.Addf(check, doctor.OK, "ready")
	}
}

func (d *diagnosis) storage() {
	storage := d.config.Storage
	if err := storage.Validate(); err != nil {
		d.Addf("storage", doctor.Failure, "%v", err)
		return
	}
	for _, id := range slices.Sorted(maps.Keys(storage.CSIPlugins)) {
		source, _ := storage.CSIPlugins[id].source(id) // validated above
		info, err := os.Stat(source.Socket)
		if err != nil || info.Mode().Type() != fs.ModeSocket {
			err = fmt.Errorf("there is no socket at %s: start the plugin, or correct its endpoint", source.Socket)
		}
		d.Check("csi_plugin "+id, err, doctor.Failure, "its socket is at "+source.Socket)
	}
}

func (d *diagnosis) eni(ctx context.Context) {
	for _, name := range d.config.ENI.Devices {
		_, err := net.InterfaceByName(name)
		if err != nil {
			err = errors.New("there is no such interface: unless an allocation has it, add it, or remove it from the eni block")
		}
		d.Check("eni device "+name, err, doctor.Warning, "present")
	}
	switch aws := d.config.AWS; {
	case aws == nil:
	case aws.IMDSEndpoint == "":
		d.Addf("instance metadata", doctor.Skipped, "it is asked only at an address that imds_endpoint names")
	default:
		ctx, cancel := context.WithTimeout(ctx, instanceTimeout)
		defer cancel()
		layer, err := imds.New(aws.IMDSEndpoint).Read(ctx)
		if err != nil {
			err = fmt.Errorf("%w: enable IMDSv2, or correct imds_endpoint", err)
		}
		d.Check("instance metadata", err, doctor.Failure, "zone "+cmp.Or(layer.Zone, "unknown"))
	}
}
