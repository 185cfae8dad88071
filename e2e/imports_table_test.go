package e2e

// In these tables a name is a package, and "name/..." is a package with all below it.

// everyone lists what any part but the lowest may import.
const everyone = "nomad-structs internal/base/... internal/feature"

// parts lists what each part of the tree may import of this module, besides itself.
// A package belongs to the longest name that matches it. One that none matches fails the test.
var parts = map[string]string{
	".": "command internal/cloud internal/cloud/aws",

	"command/...": everyone + ` agent internal/api/... internal/auth/... internal/ops/... internal/resource/...
		internal/server/snapshot internal/spec/... internal/transport/...`,
	"agent/...": everyone + ` client fingerprint internal/auth/... internal/cloud internal/frontend/... internal/ops/doctor
		internal/resource/directory internal/server internal/server/nodes internal/spec/... internal/transport/...`,

	// The node's side.
	"client": everyone + ` client/internal/... fingerprint internal/auth/... internal/cloud/aws/imds internal/ops/doctor
		internal/resource/... internal/spec/... internal/transport/...`,
	"client/internal/alloc/...": everyone + ` client/internal/driver client/internal/driver/cgroup client/internal/network/...
		fingerprint internal/api internal/auth/... internal/spec/... internal/transport/rpc`,
	"client/internal/driver/...": everyone + ` client/internal/alloc/allocdir client/internal/alloc/logfile
		client/internal/alloc/rootfile client/internal/network/resolver fingerprint internal/auth/consent internal/spec/driver/...`,
	"client/internal/health/...": everyone + ` client/internal/alloc/runner client/internal/driver client/internal/network/balancer
		client/internal/network/reach internal/api internal/resource/directory`,
	"client/internal/network/...": everyone + ` client/internal/alloc/nodefault client/internal/resident fingerprint internal/resource/... internal/spec/document
		internal/spec/driver/... internal/transport/rpc`,
	"client/internal/network/names": everyone + ` client/internal/network/mirror client/internal/network/resolver client/internal/resident
		internal/frontend/dns internal/resource/directory`,
	"client/internal/network/reach/reachtest": everyone + " client/internal/network/reach internal/testenv",
	"client/internal/nodeapi/...":             everyone + " client/internal/alloc/... client/internal/driver internal/api internal/api/execsocket",
	"client/internal/resident":                everyone,
	"client/internal/storage/...": everyone + ` client/internal/alloc/runner client/internal/driver fingerprint internal/resource/csi
		internal/spec/driver/...`,
	"client/internal/uplink": everyone + ` client/internal/alloc/... client/internal/health/... internal/transport/rpc
		internal/transport/tokens`,
	"fingerprint/...": everyone + " internal/resource/cni internal/resource/lan",

	// The servers' side.
	"internal/frontend/...": everyone + ` internal/api internal/api/jobdiff internal/auth/... internal/resource/... internal/server
		internal/server/controller/volume internal/server/keyring internal/server/leadership internal/server/membership
		internal/server/state internal/spec/... internal/transport/loadshed scheduler`,
	"internal/frontend/httpapi/apitest": everyone + " internal/frontend/httpapi internal/ops/simnode internal/server/...",
	"internal/server": everyone + ` internal/auth/... internal/cloud internal/resource/... internal/server/... internal/spec/...
		internal/transport/... scheduler`,
	"internal/server/consensus":      everyone + " internal/transport/rpc",
	"internal/server/controller/...": everyone + " internal/cloud internal/resource/... internal/server/state",
	"internal/server/feed":           everyone + " internal/resource/directory internal/server/state internal/transport/rpc",
	"internal/server/keyring": everyone + ` internal/auth/identity internal/resource/csi internal/server/controller
		internal/server/leadership internal/server/state internal/transport/rpc`,
	"internal/server/leadership": everyone + " internal/server/consensus internal/server/state internal/transport/rpc",
	"internal/server/membership": everyone + ` internal/server/consensus internal/server/controller internal/server/leadership
		internal/server/state internal/transport/rpc`,
	"internal/server/metrics": everyone + " internal/resource/ledger internal/server/consensus internal/server/planner internal/server/state",
	"internal/server/nodes": everyone + ` internal/resource/directory internal/server/consensus internal/server/controller
		internal/server/feed internal/server/keyring
		internal/server/leadership internal/server/membership internal/server/state internal/transport/rpc`,
	"internal/server/planner":         everyone + " internal/server/state scheduler",
	"internal/server/snapshot":        everyone + " internal/server/state",
	"internal/server/state/...":       everyone + " internal/resource/...",
	"internal/server/state/recording": everyone + " internal/server/consensus internal/server/state",
	"scheduler/...":                   everyone + " internal/auth/consent internal/resource/... internal/spec/driver/...",

	// What both sides share.
	"internal/api/...":        everyone + " internal/spec/driver/...",
	"internal/auth/...":       everyone + " internal/spec/document",
	"internal/cloud/...":      everyone,
	"internal/cloud/aws/imds": everyone + " fingerprint internal/cloud",
	"internal/ops/...": everyone + ` internal/api internal/auth/identity internal/resource/directory internal/spec/...
		internal/transport/rpc internal/transport/tokens`,
	"internal/resource/...":     everyone,
	"internal/spec/...":         everyone + " internal/api internal/auth/... internal/resource/...",
	"internal/transport/...":    everyone + " internal/resource/directory",
	"internal/transport/tokens": everyone + " internal/auth/identity internal/transport/rpc",
	"internal/feature":          "nomad-structs",
	"nomad-structs":             "internal/base/horizon internal/base/uuid",
	"internal/base/...":         "",

	"bench/...":            everyone + " internal/testenv/...",
	"e2e":                  "",
	"examples/...":         "",
	"internal/testenv/...": "internal/base/...",
}

// owners lists the only packages that may import each heavy library.
var owners = map[string]string{
	"github.com/aws/...":                   "internal/cloud/aws/...",
	"github.com/hashicorp/hcl/...":         "internal/spec/...",
	"github.com/hashicorp/nomad/...":       "",
	"github.com/hashicorp/raft":            "internal/server/consensus",
	"github.com/hashicorp/raft-boltdb/...": "",
	"github.com/moby/moby/...":             "client/internal/driver/docker/...",
	"github.com/spf13/...":                 "command/...",
	"github.com/zclconf/...":               "internal/spec/...",
	"golang.zx2c4.com/...":                 "client/internal/network/wireguard",
	"go.etcd.io/bbolt/...":                 "internal/server/consensus",
}
