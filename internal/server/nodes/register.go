package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	defaultMinDynamicPort = 20000
	defaultMaxDynamicPort = 32000
)

// admitNode fills in a registering node's defaults and checks what the scheduler relies on.
func admitNode(request *rpc.RegisterRequest) error {
	node := request.Node
	switch {
	case node == nil || node.ID != request.Credentials.NodeID || !uuid.Valid(node.ID):
		return errkind.New(errkind.Invalid, "a node registers with its own ID, a UUID in lower case")
	case request.Credentials.Secret == "":
		return errkind.New(errkind.Invalid, "node %s has no secret", node.ID)
	}
	resources := &node.NodeResources
	node.NodePool = cmp.Or(node.NodePool, structs.DefaultNodePool)
	resources.MinDynamicPort = cmp.Or(resources.MinDynamicPort, defaultMinDynamicPort)
	resources.MaxDynamicPort = cmp.Or(resources.MaxDynamicPort, defaultMaxDynamicPort)
	if err := checkNode(node); err != nil {
		return errkind.New(errkind.Invalid, "node %s: %w", node.ID, err)
	}
	return nil
}

func checkNode(node *structs.Node) error {
	has, reserved := &node.NodeResources, &node.ReservedResources
	switch {
	case node.Name == "" || node.Datacenter == "":
		return errors.New("it needs a name and a datacenter")
	case node.NodePool == structs.NodePoolAll:
		return errors.New(`every node is in the pool "all" already: name another`)
	case has.MinDynamicPort < 1 || has.MinDynamicPort > has.MaxDynamicPort || has.MaxDynamicPort > 65535:
		return fmt.Errorf("its dynamic ports, %d to %d, are not a range within 1 to 65535", has.MinDynamicPort, has.MaxDynamicPort)
	case min(has.Cpu.CpuShares, has.Memory.MemoryMB, has.Disk.DiskMB) < 0,
		min(reserved.Cpu.CpuShares, reserved.Memory.MemoryMB, reserved.Disk.DiskMB) < 0:
		return errors.New("its resources cannot be negative")
	}
	for _, device := range has.NodeNetworks {
		for _, address := range device.Addresses {
			if _, err := structs.ParsePortRanges(address.ReservedPorts); err != nil {
				return fmt.Errorf("reserved ports of %s: %w", address.Address, err)
			}
		}
	}
	if _, err := structs.ParsePortRanges(reserved.Networks.ReservedHostPorts); err != nil {
		return fmt.Errorf("reserved ports: %w", err)
	}
	return state.CheckName("node pool", node.NodePool)
}

func (s *Service) registerNode(ctx context.Context, request *rpc.RegisterRequest) (*rpc.Lease, error) {
	if err := admitNode(request); err != nil {
		return nil, err
	}
	if err := cmp.Or(checkOrigin(request, s.config.Store.Snapshot().Cluster().Origin()), s.checkIntroduction(request)); err != nil {
		s.config.Log.Warn("refusing a node", "peer", request.Node.Name, "error", err)
		return nil, err
	}
	command := &state.RegisterNode{
		Stamp: state.NewStamp(), Node: request.Node, SecretHash: state.HashSecret(request.Credentials.Secret), Holding: request.Holding,
	}
	if !s.config.Store.Snapshot().Reflects(command) {
		if _, err := s.config.Write(ctx, command); err != nil {
			return nil, err
		}
	}
	node, err := identify(s.config.Store.Snapshot(), &request.Credentials)
	if err != nil {
		return nil, err
	}
	return s.lease(node), nil
}

// checkOrigin keeps a wrong address, or servers that await a restore, from stopping
// a node's tasks. The refusal is of the kind that has the node try its other servers.
func checkOrigin(request *rpc.RegisterRequest, origin string) error {
	if request.Cluster == "" || request.Cluster == origin || len(request.Holding) == 0 {
		return nil
	}
	return errkind.New(errkind.Unavailable, "node %s has allocations of cluster %s, and these servers are cluster %s, "+
		"so it keeps them running and does not join: "+
		"correct its client.servers, or restore its cluster's snapshot here. To move the node and stop its tasks, "+
		"delete client/cluster.json in its data_dir and restart its agent", request.Node.ID, request.Cluster, origin)
}
