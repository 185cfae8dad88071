package place

import (
	"fmt"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (c cause) message() (message, remedy string) {
	if kind, short := ledger.KindShortOf(c.reason); short && ledger.Kinds[kind].Shortage != nil {
		missing := ledger.Amount{Row: ledger.Row{Kind: kind, Of: c.subject}, Quantity: c.number}
		return ledger.Kinds[kind].Shortage(missing), ledger.Kinds[kind].Remedy
	}
	message, remedy = c.attachmentMessage()
	if message != "" {
		return message, remedy
	}
	switch c.reason {
	case structs.ReasonNoNodes:
		return "the cluster has no nodes", "start an agent with its client enabled"
	case structs.ReasonNodeDown:
		return "the node is down", "start its agent, and check that it can reach the servers"
	case structs.ReasonNodeInitializing:
		return "the node has yet to confirm that it holds nothing unknown to the servers",
			"wait for it; if that lasts, read its agent's log"
	case structs.ReasonNodeIneligible:
		return "the node is closed to new allocations",
			"add a node, or open this one with `berth node eligibility -enable` or, during a drain, `berth node drain -disable`"
	case structs.ReasonNodePoolMismatch:
		return fmt.Sprintf("the node is not in pool %q", c.subject), "change the job's node_pool, or add a node to that pool"
	case structs.ReasonDatacenterMismatch:
		return fmt.Sprintf("the node's datacenter is not among %q", c.subject), "change the job's datacenters, or add a node in one of them"
	case structs.ReasonConstraintNotMet:
		return c.subject + " does not hold",
			"change the constraint, or add a node that meets it; `berth node status -verbose` shows a node's attributes"
	case structs.ReasonClientOutdated:
		return fmt.Sprintf("%s needs an agent of feature level %d, and the node's is older", c.subject, c.number),
			"upgrade the node's agent"
	case structs.ReasonDriverNotReady:
		if c.detail != "" {
			return fmt.Sprintf("driver %q is not ready: %s", c.subject, c.detail),
				fmt.Sprintf("fix it on the node, or see the agent's plugin %q block", c.subject)
		}
		return fmt.Sprintf("driver %q is not enabled and healthy", c.subject),
			fmt.Sprintf("enable it in the agent's plugin %q block", c.subject)
	case structs.ReasonNodeForbids:
		return c.consentMessage()
	case structs.ReasonPolicyNotEnforced:
		return c.policyMessage()
	case structs.ReasonNetworkNotFound:
		return fmt.Sprintf("the node has no network %q", c.subject),
			"put a CNI file with that network's name in the node's cni_config_dir, or change the group's network mode"
	case structs.ReasonNetworkNotReady:
		return fmt.Sprintf("network %q is not ready: %s", c.subject, c.detail), "fix it on the node; the node notices by itself"
	case structs.ReasonHostNetworkNotFound:
		return fmt.Sprintf("the node has no address in host network %q", c.subject),
			"add that host_network to the agent's client block, or change the port's host_network"
	case structs.ReasonDistinctHosts:
		return "distinct_hosts: the node has a replica already", "add a node, or lower the count"
	case structs.ReasonDistinctProperty:
		return fmt.Sprintf("distinct_property: %s is not set, or its value has its limit of %d", c.subject, c.number),
			"add a node with another value, or raise the limit"
	case structs.ReasonCIDRNotAvailable:
		return "the cluster network has no block left for the node's bridge",
			"widen the cidrs of cluster_network, or purge a node that is gone"
	case structs.ReasonPoolExhausted, structs.ReasonPoolNotReady, structs.ReasonZoneMismatch,
		structs.ReasonHeldByLostNode, structs.ReasonAllocationFailed:
		message, remedy = c.addressMessage()
		return fmt.Sprintf("network %q%s", c.subject, message), remedy
	}
	if c.number == 0 {
		return fmt.Sprintf("no dynamic port is free for %q", c.subject), "widen min_dynamic_port to max_dynamic_port, or add a node"
	}
	if c.detail != "" {
		return fmt.Sprintf("static port %d (%q) is taken by %s", c.number, c.subject, c.detail),
			"use another port, stop that program, or add a node"
	}
	return fmt.Sprintf("static port %d (%q) is taken or reserved", c.number, c.subject),
		"use a dynamic port, stop the allocation that has it, or add a node"
}

// addressMessage returns a message that follows the network's name.
func (c cause) addressMessage() (message, remedy string) {
	switch {
	case c.reason == structs.ReasonPoolExhausted && c.number == hostLimit:
		return " " + c.detail, "stop an allocation that uses it, or add a node that has the network"
	case c.number == sharedRange && c.detail != "":
		return " has no free address in " + c.detail + ", which all nodes on its link share",
			"widen the range in the nodes' CNI files, or stop other allocations on it"
	case c.number == sharedMAC && c.detail != "":
		return ": another allocation on its link has the MAC address " + c.detail,
			"remove that address from the CNI file or the job's cni args, give each node its own, or stop the other allocation"
	case c.number == suppliedAddress && c.detail != "":
		return ": " + c.detail + ", which the job's CNI argument IP names, is in use on its link",
			"name another address, or stop its holder; `berth ipam claim list` shows the holders"
	case c.number == localRange && c.detail != "":
		return " has no free address in " + c.detail,
			"widen the range, stop allocations on the node's networks that use it, or add a node"
	case c.number == foreignHolder && c.detail != "":
		return ": a machine outside the cluster uses " + c.detail,
			"take the address from that machine, whose MAC address the last allocation names; it is tried again every 5 minutes"
	case c.reason == structs.ReasonPoolExhausted && c.detail == "":
		return " has no free address", "widen its range, stop other allocations on it, or add a node that has it"
	case c.reason == structs.ReasonPoolExhausted:
		return " has no free address in its pools",
			"grow pool " + c.detail + " or add another with `berth ipam pool apply`, stop other allocations, or wait out the reuse delay"
	case c.reason == structs.ReasonZoneMismatch && c.detail == "":
		return " has no pool for the node's zone", "add a pool for that zone, or set zone in the agent's client block"
	case c.reason == structs.ReasonZoneMismatch:
		return fmt.Sprintf(": the replica's address is in zone %q, and the node is not", c.detail), "make room on a node in that zone"
	case c.reason == structs.ReasonHeldByLostNode:
		return ": " + c.detail, "bring the node back or, once it is surely off, free what it holds with `berth node purge`"
	case c.reason == structs.ReasonAllocationFailed:
		return ": " + c.detail,
			"ask for a free address of one of its pools, or wait for the release; `berth ipam claim list` shows the holders"
	case c.number == noPool:
		return " needs a pool of addresses, and has none", "create one with `berth ipam pool apply`"
	case c.number == noSubnet:
		return " has no pool for " + c.detail, "name subnets of the nodes' VPC in the eni block; `berth ipam pool status` lists them"
	case c.number == poolProblem:
		return ": " + c.detail, "fix that; the servers notice by themselves"
	case c.number == noCapability:
		return " has a pool, but the node's CNI file cannot be given an address",
			`add "capabilities": {"ips": true} to the plugin that has the ipam block`
	}
	return ": one of its nodes has not said which addresses it holds since it was purged or the cluster restored",
		"wait for the nodes that are initializing, and bring back or purge those that went down since the restore"
}

// The ways in which a volume is not found, as cause.number.
const (
	notRegistered int64 = iota
	beingDeleted
	noSuchCapability
	noReadableHostVolume
	noWritableHostVolume
)

// attachmentMessage returns nothing unless the cause is about ENIs or volumes.
func (c cause) attachmentMessage() (message, remedy string) {
	switch {
	case c.reason == structs.ReasonNodeNotManaged:
		return c.detail, "give a node eni.devices or a cloud block (the servers need one too), and run `berth node manage -enable` for it"
	case c.reason == structs.ReasonPluginNotReady:
		return fmt.Sprintf("CSI plugin %q %s", c.subject, c.detail), "start or fix it; `berth plugin status` shows where it runs"
	case c.reason == structs.ReasonVolumeInUse:
		return fmt.Sprintf("volume %q is held by %s, and their access modes do not allow both", c.subject, c.detail),
			"wait for its release, stop that allocation, or give each replica a volume with per_alloc"
	case c.reason == structs.ReasonZoneMismatch && c.number == ofVolume:
		return fmt.Sprintf("volume %q is in %s, and the node is not", c.subject, c.detail),
			"make room on a node there, or set zone in the agent's client block"
	case c.reason == structs.ReasonHeldByLostNode && c.number == ofVolume:
		return fmt.Sprintf("volume %q is held on node %q, which is down", c.subject, c.detail),
			"bring the node back or, once it is surely off, free the volume with `berth volume detach` or `berth node purge`"
	case c.reason != structs.ReasonVolumeNotFound:
		return "", ""
	case c.number == notRegistered:
		return fmt.Sprintf("volume %q is not registered", c.subject), "add it with `berth volume register` or `berth volume create`"
	case c.number == beingDeleted:
		return fmt.Sprintf("volume %q is being deleted", c.subject), "create it again once it is gone, or name another"
	case c.number == noSuchCapability:
		return fmt.Sprintf("volume %q is not registered for %s", c.subject, c.detail),
			"change the job's volume block, or add that capability to the volume"
	case c.number == noWritableHostVolume:
		return fmt.Sprintf("the node has no writable host volume %q", c.subject), "add that host_volume to the agent's client block"
	}
	return fmt.Sprintf("the node has no host volume %q", c.subject), "add that host_volume to the agent's client block"
}
