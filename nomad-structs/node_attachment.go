package structs

// CloudInstance is what a cloud's metadata service says of a node.
type CloudInstance struct {
	Provider       string // aws
	InstanceID     string
	InstanceType   string
	Region         string
	VPC            string
	Subnet         string   // of the primary interface
	SecurityGroups []string // of the primary interface
	// Disks counts the volumes that the instance was launched with, the root included.
	Disks int
}

// NodeENI is how a node offers network mode eni.
type NodeENI struct {
	Way string // ENIDevice, ENIDedicated or ENIBranch
	// Limit is the number of usable devices. For the other ways it replaces the
	// cloud's figure, unless it is 0.
	Limit int64
	// Managed is the value that Node.Managed starts with.
	Managed bool
}

// CloudCapacity is what the leader has learned of an instance from its cloud.
// The figures leave out whatever is attached that is not an allocation's.
type CloudCapacity struct {
	ENIs  int64
	Slots int64
	// SlotsShared is set if dedicated ENIs take slots, as volumes do.
	SlotsShared bool
	// TrunkID and TrunkMAC are set once the trunk is attached.
	TrunkID  string
	TrunkMAC string
	// Problem says why no ENI can be given out, and how to fix that.
	Problem string
}

// AttachCeiling records that a provider refused an attachment for lack of room.
// It lasts until the node reports another limit, or until Until.
type AttachCeiling struct {
	Plugin string // empty for ENIs
	Limit  int64  // how many the node had at the time
	Until  int64  // Unix nanoseconds
}

// NodeCSIPlugin is a CSI plugin that runs on a node.
type NodeCSIPlugin struct {
	ID       string
	Provider string
	Version  string
	// Controller and Node are nil for a service that the plugin does not offer there.
	Controller *CSIControllerService
	Node       *CSINodeService
}

// CSIControllerService is a plugin's controller service on one node.
type CSIControllerService struct {
	AllocID      string // empty for a plugin from the client's configuration
	Problem      string // empty while it is healthy
	Capabilities []string
}

// CSINodeService is a plugin's node service on one node.
type CSINodeService struct {
	AllocID      string // empty for a plugin from the client's configuration
	Problem      string // empty while it is healthy
	Capabilities []string
	NodeID       string
	MaxVolumes   int64 // 0 for no limit
	// Topology has its keys in lower case.
	Topology map[string]string
}

// CSINode returns the node service of a plugin, or nil.
func (n *Node) CSINode(plugin string) *CSINodeService {
	for i := range n.CSIPlugins {
		if n.CSIPlugins[i].ID == plugin {
			return n.CSIPlugins[i].Node
		}
	}
	return nil
}

// HostVolume is a path that a node offers to tasks.
type HostVolume struct {
	Path     string
	ReadOnly bool
}
