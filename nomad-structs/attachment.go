package structs

// AttachStage is how far the leader has come with something that a provider
// attaches to a node. It only ever moves forward.
type AttachStage uint8

const (
	// AttachLocal is for what the node takes by itself.
	AttachLocal AttachStage = iota
	// AttachWanted means that the provider may have been asked already.
	AttachWanted
	AttachDone
	// AttachUndone means that it is known to be detached, and is free.
	AttachUndone
)

// Outstanding reports whether the leader has yet to detach it.
func (s AttachStage) Outstanding() bool { return s == AttachWanted || s == AttachDone }

// The ways in which a node gives an allocation an interface of its own.
const (
	ENIDevice    = "device"    // one of the node's listed devices
	ENIDedicated = "dedicated" // an AWS ENI attached to the instance
	ENIBranch    = "branch"    // an AWS branch ENI on the instance's trunk
)

// AllocatedENI is the interface of an allocation in network mode eni. Its
// address is among the allocation's Addresses.
type AllocatedENI struct {
	Way   string
	Stage AttachStage
	// Slot is set if it takes one of the node's attachment slots.
	Slot       bool   `msg:",omitempty"`
	InstanceID string `msg:",omitempty"` // kept here, since the node may be purged first

	// The leader fills in the rest.
	ID           string `msg:",omitempty"`
	MAC          string `msg:",omitempty"`
	AttachmentID string `msg:",omitempty"` // or the association with the trunk
	DeviceIndex  int    `msg:",omitempty"`
	VLAN         int    `msg:",omitempty"`
	TrunkID      string `msg:",omitempty"`
	TrunkMAC     string `msg:",omitempty"`
	// CoolUntil is when a branch may be deleted, in Unix nanoseconds.
	CoolUntil int64 `msg:",omitempty"`
	// Problem says why the next stage has not been reached yet.
	Problem string `msg:",omitempty"`
}

// AllocatedVolume is an allocation's claim on a CSI volume of its namespace.
type AllocatedVolume struct {
	Name       string // of the group's volume block
	ID         string // with the index, for per_alloc
	Plugin     string
	PluginNode string // the plugin's name for the node
	AccessMode string
	ReadOnly   bool `msg:",omitempty"`
	Stage      AttachStage
	// Slot is set if it takes one of the node's attachment slots. Allocations that
	// share a volume on one node share the slot.
	Slot bool `msg:",omitempty"`

	// The leader fills in the rest.
	PublishContext map[string]string `msg:",omitempty"`
	// Problem says why the next stage has not been reached yet, and Code is the gRPC code.
	Problem string `msg:",omitempty"`
	Code    uint32 `msg:",omitempty"`
}

func (a *Allocation) anyStage(is func(AttachStage) bool) bool {
	for i := range a.Volumes {
		if is(a.Volumes[i].Stage) {
			return true
		}
	}
	return a.ENI != nil && is(a.ENI.Stage)
}

// Attached reports whether the leader has yet to detach anything of the allocation's.
func (a *Allocation) Attached() bool { return a.anyStage(AttachStage.Outstanding) }
