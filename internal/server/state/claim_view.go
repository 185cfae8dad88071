package state

import (
	"iter"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//msgp:ignore PoolUsage Claim Condition

// PoolUsage counts a pool's addresses. The last four add up to Total, unless that
// is math.MaxInt64, which stands for any greater number too.
type PoolUsage struct {
	Total    int64
	Used     int64 // held, kept for a replica, or a node's or server's
	Cooling  int64
	Stranded int64 // held by a node that is down
	Free     int64
}

// PoolUsage counts a stored pool's addresses. The state does not have the servers' own.
func (s *Snapshot) PoolUsage(pool *structs.IPPool, servers ...netip.Addr) PoolUsage {
	usable, _ := ipam.Usable(pool) // it was checked when it was stored
	usage := PoolUsage{Total: usable.Size(), Used: s.withheldIn(usable, servers), Free: math.MaxInt64}
	var down Set[string]
	for node := range s.Nodes("") {
		if node.Status == structs.NodeStatusDown {
			down.Add(node.ID)
		}
	}
	first, _ := usable.Lowest()
	subnet := appendAddress(nil, first)[:1+pool.Prefix/8] // the family, and the mask's whole bytes
	for claim := range claims.Scan(s.txn, byID, subnet) {
		switch _, stranded := down[claim.NodeID]; {
		case !usable.Contains(claim.Address):
		case !claim.Wanted():
			usage.Cooling++
		case stranded:
			usage.Stranded++
		default:
			usage.Used++
		}
	}
	if usage.Total < math.MaxInt64 {
		usage.Free = usage.Total - usage.Used - usage.Cooling - usage.Stranded
	}
	return usage
}

func (s *Snapshot) isStranded(claim *structs.AddressClaim) bool {
	node := s.Node(claim.NodeID)
	return node != nil && node.Status == structs.NodeStatusDown
}

// Values of Claim.State.
const (
	ClaimHeld      = "held"
	ClaimReleasing = "releasing"
	ClaimStranded  = "stranded"
	ClaimKept      = "kept" // for a replica that has no allocation
	ClaimWaiting   = "waiting"
	ClaimFailed    = "failed" // its allocation's network could not be set up
)

// Claim is one replica's need of one address, met or not.
type Claim struct {
	Namespace string
	JobID     string
	TaskGroup string
	AllocID   string
	NodeID    string
	Network   string
	// Pool and Address are empty while the claim waits, but Pool is set if only one can serve it.
	Pool    string
	Address netip.Addr
	State   string
	Ready   Condition
}

// Condition says whether a claim is met. If not, Reason is PoolExhausted,
// PoolNotReady or AllocationFailed, and Message has the detail and the remedy.
type Condition struct {
	Status  bool
	Reason  structs.Reason
	Message string
}

// Claims yields the claims that have an address, by address, and then by job those that have none.
func (s *Snapshot) Claims() iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		for stored := range s.AddressClaims() {
			if stored.Wanted() && !yield(s.describe(stored)) {
				return
			}
		}
		for record := range s.Jobs(AllNamespaces, "") {
			if !s.unmetClaims(record, yield) {
				return
			}
		}
	}
}

func (s *Snapshot) unmetClaims(record *JobRecord, yield func(*Claim) bool) bool {
	return s.waitingClaims(record, yield) && s.failedClaims(record, yield)
}

func claimFrom(stored *structs.AddressClaim, state string) *Claim {
	return &Claim{
		Namespace: stored.Namespace, JobID: stored.JobID, TaskGroup: stored.TaskGroup, AllocID: stored.AllocID, NodeID: stored.NodeID,
		Network: stored.Network, Pool: stored.Pool, Address: stored.Address, State: state, Ready: Condition{Status: true},
	}
}

func (s *Snapshot) describe(stored *structs.AddressClaim) *Claim {
	switch alloc := s.Alloc(stored.AllocID); {
	case alloc == nil:
		return claimFrom(stored, ClaimKept)
	case alloc.NetworkError != "":
		return failedClaim(stored, alloc)
	case s.isStranded(stored):
		return claimFrom(stored, ClaimStranded)
	case !alloc.Live():
		return claimFrom(stored, ClaimReleasing)
	}
	return claimFrom(stored, ClaimHeld)
}

func failedClaim(stored *structs.AddressClaim, alloc *structs.Allocation) *Claim {
	claim := claimFrom(stored, ClaimFailed)
	claim.Ready = Condition{
		Reason: structs.ReasonAllocationFailed,
		Message: alloc.NetworkError + "; check the network's CNI file against the pool. " +
			"The job's reschedule policy decides on the next try",
	}
	if alloc.NodeFault {
		claim.Ready.Message = alloc.NetworkError + "; the fault is the node's, so the allocation is replaced"
	}
	return claim
}

// failedClaims covers the time from a failed allocation's release to its replacement.
func (s *Snapshot) failedClaims(record *JobRecord, yield func(*Claim) bool) bool {
	failed := 0
	for _, counts := range record.Summary.Summary {
		failed += counts.Failed
	}
	if failed == 0 || !mayClaim(record) {
		return true
	}
	for alloc := range s.JobAllocs(record.Key()) {
		if alloc.NetworkError == "" || !alloc.Released || alloc.ToldToStop() {
			continue
		}
		for address := range ipam.Claimed(alloc) {
			if !yield(failedClaim(ipam.ClaimOf(alloc, address), alloc)) {
				return false
			}
		}
	}
	return true
}

// claimReasons has the scheduler's reasons that concern addresses, the
// preferred first, each with the reason that a claim gives for it.
var claimReasons = [][2]structs.Reason{
	{structs.ReasonPoolExhausted, structs.ReasonPoolExhausted},
	{structs.ReasonAllocationFailed, structs.ReasonAllocationFailed},
	{structs.ReasonHeldByLostNode, structs.ReasonAllocationFailed},
	{structs.ReasonPoolNotReady, structs.ReasonPoolNotReady},
	{structs.ReasonZoneMismatch, structs.ReasonPoolNotReady},
}

func (s *Snapshot) waitingClaims(record *JobRecord, yield func(*Claim) bool) bool {
	if record.OpenEvals == 0 {
		return true
	}
	for eval := range s.OpenEvals(record.Key()) {
		for _, group := range slices.Sorted(maps.Keys(eval.FailedTGAllocs)) {
			claim := s.waitingClaim(record, eval, group)
			for i := 0; claim != nil && i < record.Summary.Summary[group].Queued; i++ {
				if !yield(claim) {
					return false
				}
			}
		}
	}
	return true
}

// waitingClaim returns nil if the group waits for something other than an address.
func (s *Snapshot) waitingClaim(record *JobRecord, eval *structs.Evaluation, group string) *Claim {
	funnel := eval.FailedTGAllocs[group].Reasons
	for _, reasons := range claimReasons {
		// Where a node only lacks room, it is no obstacle that others are in the wrong zone for an address.
		if reasons[1] == structs.ReasonPoolNotReady && slices.ContainsFunc(funnel, lacksOtherRoom) {
			break
		}
		for _, ruledOut := range funnel {
			// Volumes share some of the reasons.
			if ruledOut.Reason != reasons[0] || !hasNetwork(record, group, ruledOut.Subject) {
				continue
			}
			claim := &Claim{
				Namespace: eval.Namespace, JobID: eval.JobID, TaskGroup: group, Network: ruledOut.Subject, State: ClaimWaiting,
				Ready: Condition{Reason: reasons[1], Message: ruledOut.Message + "; " + ruledOut.Remedy},
			}
			onNetwork := func(p *structs.IPPool) bool { return p.Network == claim.Network }
			if serving := slices.Collect(where(s.IPPools(""), onNetwork)); len(serving) == 1 {
				claim.Pool = serving[0].Name
			}
			return claim
		}
	}
	return nil
}

func lacksOtherRoom(ruledOut structs.RuledOut) bool {
	kind, short := ledger.KindShortOf(ruledOut.Reason)
	return short && kind != ledger.Addresses
}

// hasNetwork looks at every version, since a replica may wait to run an earlier one.
func hasNetwork(record *JobRecord, group, mode string) bool {
	return slices.ContainsFunc(record.Versions, func(version JobVersion) bool {
		spec := version.Job.LookupTaskGroup(group)
		return spec != nil && slices.ContainsFunc(spec.Networks, func(n *structs.NetworkResource) bool { return n.Mode == mode })
	})
}

// mayClaim reports whether any version of a job has a network whose addresses the servers may hand out.
func mayClaim(record *JobRecord) bool {
	isAddressed := func(n *structs.NetworkResource) bool {
		return n.Mode == structs.NetworkModeENI || strings.HasPrefix(n.Mode, structs.NetworkModeCNIPrefix)
	}
	return slices.ContainsFunc(record.Versions, func(version JobVersion) bool {
		return slices.ContainsFunc(version.Job.TaskGroups, func(g *structs.TaskGroup) bool { return slices.ContainsFunc(g.Networks, isAddressed) })
	})
}
