package server

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/server/controller/volume"
	"github.com/berth-scheduler/berth/internal/server/keyring"
	"github.com/berth-scheduler/berth/internal/server/nodes"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Config is what a server needs to start. Only DataDir and RPCAddr are
// required; withDefaults has the other values.
type Config struct {
	Name       string
	Region     string
	Datacenter string
	// DataDir is the server's own directory. The caller keeps other agents out of it.
	DataDir string
	// RPCAddr is where to listen; port 0 picks one.
	RPCAddr netip.AddrPort
	// RPCAdvertise is where others reach the server, if that is not RPCAddr.
	RPCAdvertise netip.AddrPort
	// Guard secures RPC and Raft. It may be nil.
	Guard rpc.Guard
	// Limits bounds the connections to RPCAddr.
	Limits loadshed.Limits

	// BootstrapExpect servers start a new cluster together. With 0 a server only
	// joins one, unless it has no RetryJoin either, when it stands alone.
	BootstrapExpect int
	// RetryJoin has host:port RPC addresses of other servers.
	RetryJoin []string
	// A server silent for DeadServerThreshold is removed once enough others vote.
	DeadServerThreshold time.Duration
	KeepDeadServers     bool
	// MinQuorum keeps dead servers while the cluster would have fewer voters without them.
	MinQuorum int
	// MaxVoterLag is how many entries a newcomer may be behind and get a vote.
	MaxVoterLag uint64

	// RaftMultiplier stretches Raft's timeouts, for slow networks.
	RaftMultiplier int
	// Every SnapshotInterval, Raft saves the state if there are SnapshotThreshold
	// new entries, and then drops all but TrailingLogs of them.
	SnapshotInterval  time.Duration
	SnapshotThreshold uint64
	TrailingLogs      uint64

	// A node is down once it is silent for its TTL plus HeartbeatGrace. The TTL
	// is MinHeartbeatTTL, or more if that would mean over MaxHeartbeatsPerSecond.
	HeartbeatGrace         time.Duration
	MinHeartbeatTTL        time.Duration
	MaxHeartbeatsPerSecond float64
	// FailoverHeartbeatTTL is the TTL that a new leader grants every node.
	FailoverHeartbeatTTL time.Duration

	// ClusterNetwork is stored when this server leads. Nil leaves the stored one alone, and so does an empty backend the stored backend.
	ClusterNetwork *structs.ClusterNetwork
	// TunnelKeyRotation is the age at which the nodes replace their WireGuard keys.
	TunnelKeyRotation time.Duration

	// VirtualRanges are stored when this server leads. Nil leaves the stored ones alone.
	VirtualRanges *directory.Ranges

	// MaxPendingJobs bounds the batch jobs that wait and, apart from them, the others.
	MaxPendingJobs int

	// JobLimits are stored when this server leads.
	JobLimits state.JobLimits
	// JobDefaultPriority is that of a job that names none.
	JobDefaultPriority int
	// JobMaxSourceSize bounds the text that is kept with a job, in bytes. With 0 none is kept.
	JobMaxSourceSize *int
	// DefaultPreemption, if set, is stored unless an operator has chosen.
	DefaultPreemption *structs.Preemption
	// NoOversubscription keeps tasks to the memory that they reserve, unless an operator has chosen.
	NoOversubscription bool

	GCInterval time.Duration
	Retention  state.Retention

	Keyring      keyring.Settings
	Introduction nodes.IntroductionConfig

	// Cloud is nil without a cloud block.
	Cloud         cloud.Provider
	CloudSettings cloud.Settings

	// VolumeLocator, if set, is asked for the zones of a volume that names none.
	VolumeLocator volume.Locator

	Logger hclog.Logger
}

func (c Config) withDefaults() Config {
	c.Region = cmp.Or(c.Region, structs.DefaultRegion)
	if len(c.RetryJoin) == 0 {
		c.BootstrapExpect = cmp.Or(c.BootstrapExpect, 1)
	}
	c.DeadServerThreshold = cmp.Or(c.DeadServerThreshold, 30*time.Second)
	c.MaxVoterLag = cmp.Or(c.MaxVoterLag, 256)

	c.RaftMultiplier = cmp.Or(c.RaftMultiplier, 1)
	// An entry may hold a thousand placements, so fewer are kept than is usual.
	c.SnapshotInterval = cmp.Or(c.SnapshotInterval, 30*time.Second)
	c.SnapshotThreshold = cmp.Or(c.SnapshotThreshold, 4096)
	c.TrailingLogs = cmp.Or(c.TrailingLogs, 2048)

	c.HeartbeatGrace = cmp.Or(c.HeartbeatGrace, 10*time.Second)
	c.MinHeartbeatTTL = cmp.Or(c.MinHeartbeatTTL, 10*time.Second)
	c.MaxHeartbeatsPerSecond = cmp.Or(c.MaxHeartbeatsPerSecond, 500)
	c.FailoverHeartbeatTTL = cmp.Or(c.FailoverHeartbeatTTL, time.Minute)

	c.JobMaxSourceSize = cmp.Or(c.JobMaxSourceSize, new(1<<20))

	c.GCInterval = cmp.Or(c.GCInterval, 5*time.Minute)
	c.Retention = state.Retention{
		Jobs: cmp.Or(c.Retention.Jobs, 4*time.Hour), Nodes: cmp.Or(c.Retention.Nodes, 24*time.Hour),
		Evals: cmp.Or(c.Retention.Evals, time.Hour), BatchEvals: cmp.Or(c.Retention.BatchEvals, 24*time.Hour),
		Tokens: cmp.Or(c.Retention.Tokens, time.Hour), Deployments: c.Retention.Deployments,
		// A night's failure can be read in the morning, unless the operator has chosen a threshold.
		FailedJobs:  cmp.Or(c.Retention.FailedJobs, c.Retention.Jobs, 24*time.Hour),
		FailedEvals: cmp.Or(c.Retention.FailedEvals, c.Retention.Evals, 24*time.Hour),
	}
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	return c
}
