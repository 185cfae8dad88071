package structs

// Reason is the stable name of a cause for which a node cannot take a replica.
type Reason string

// The reasons, in the order in which nodes are checked.
const (
	ReasonNoNodes              Reason = "NoNodes"
	ReasonNodeDown             Reason = "NodeDown"
	ReasonNodeInitializing     Reason = "NodeInitializing"
	ReasonNodeIneligible       Reason = "NodeIneligible"
	ReasonNodePoolMismatch     Reason = "NodePoolMismatch"
	ReasonDatacenterMismatch   Reason = "DatacenterMismatch"
	ReasonConstraintNotMet     Reason = "ConstraintNotMet"
	ReasonClientOutdated       Reason = "ClientOutdated"
	ReasonDriverNotReady       Reason = "DriverNotReady"
	ReasonNodeForbids          Reason = "NodeForbids"
	ReasonPolicyNotEnforced    Reason = "PolicyNotEnforced"
	ReasonNetworkNotFound      Reason = "NetworkNotFound"
	ReasonNetworkNotReady      Reason = "NetworkNotReady"
	ReasonCIDRNotAvailable     Reason = "CIDRNotAvailable"
	ReasonNodeNotManaged       Reason = "NodeNotManaged"
	ReasonHostNetworkNotFound  Reason = "HostNetworkNotFound"
	ReasonVolumeNotFound       Reason = "VolumeNotFound"
	ReasonVolumeInUse          Reason = "VolumeInUse"
	ReasonPluginNotReady       Reason = "PluginNotReady"
	ReasonDistinctHosts        Reason = "DistinctHosts"
	ReasonDistinctProperty     Reason = "DistinctProperty"
	ReasonPoolNotReady         Reason = "PoolNotReady"
	ReasonZoneMismatch         Reason = "ZoneMismatch"
	ReasonHeldByLostNode       Reason = "HeldByLostNode"
	ReasonAllocationFailed     Reason = "AllocationFailed"
	ReasonPoolExhausted        Reason = "PoolExhausted"
	ReasonENIExhausted         Reason = "ENIExhausted"
	ReasonAttachSlotsExhausted Reason = "AttachSlotsExhausted"
	ReasonCoresExhausted       Reason = "CoresExhausted"
	ReasonCPUExhausted         Reason = "CPUExhausted"
	ReasonMemoryExhausted      Reason = "MemoryExhausted"
	ReasonDiskExhausted        Reason = "DiskExhausted"
	ReasonAllocsExhausted      Reason = "AllocsExhausted"
	ReasonBandwidthExhausted   Reason = "BandwidthExhausted"
	ReasonPortInUse            Reason = "PortInUse"
)
