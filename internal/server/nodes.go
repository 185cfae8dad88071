package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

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
	case min(has.Cpu.CpuShares, has.Memory.MemoryMB, has.Disk.DiskMB, reserved.Cpu.CpuShares, reserved.Memory.MemoryMB, reserved.Disk.DiskMB) < 0:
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
	return checkName("node pool", node.NodePool)
}

// SetNodeEligibility opens or closes a node to new allocations, and returns the write's index.
func (s *Server) SetNodeEligibility(ctx context.Context, nodeID, eligibility string) (uint64, error) {
	result, err := s.Write(ctx, &state.SetEligibility{Time: time.Now().UnixNano(), NodeID: nodeID, Eligibility: eligibility})
	if err != nil {
		return 0, err
	}
	return result.Index, nil
}
