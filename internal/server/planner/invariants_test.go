package planner

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// These run after each of millions of steps, which is why they do without package must.

// checkInvariants holds after every step of every test.
func (w *world) checkInvariants() {
	snapshot, allocs := w.store.Snapshot(), w.allocs()
	w.checkLiftedDeadlines(allocs)
	for _, node := range w.nodes() {
		holders := slices.DeleteFunc(slices.Clone(allocs), func(a *structs.Allocation) bool { return a.Released || a.NodeID != node.ID })
		if recount := ledger.Count(holders); !recount.Equal(snapshot.Account(node.ID)) {
			w.t.Fatalf("the ledger of %s is %v, and its recount %v", node.Name, snapshot.Account(node.ID), recount)
		}
		var units []ledger.Item
		for _, alloc := range holders {
			if alloc.WaitsFor != "" && snapshot.Alloc(alloc.WaitsFor).Successor != alloc.ID {
				w.t.Fatalf("%s waits for %s, which does not know that", alloc.ID, alloc.WaitsFor)
			}
			if alloc.Blocked() || alloc.Vacated {
				continue
			}
			for _, unit := range ledger.ItemsOf(alloc) {
				if slices.Contains(units, unit) {
					w.t.Fatalf("%s has two holders on %s", unit, node.Name)
				}
				units = append(units, unit)
			}
		}
	}
	w.checkPhases(snapshot, allocs)
	w.checkAddresses(snapshot, allocs)
	w.checkAttachments(snapshot, allocs)
	w.checkDeployments(snapshot, allocs)
	for record := range snapshot.Jobs(state.AllNamespaces, "") {
		w.checkCounts(snapshot, record, allocs)
	}
}

// checkPhases holds the invariants of structs.Phase, and that each stop has a cause in the form of its feature level.
func (w *world) checkPhases(snapshot *state.Snapshot, allocs []*structs.Allocation) {
	for _, a := range allocs {
		phase, was := a.Phase(), w.phases[a.ID]
		w.phases[a.ID] = phase
		stopped := a.ToldToStop()
		var broken string
		switch {
		case phase < was && (was != structs.PhaseUnknown || phase != structs.PhaseAssigned):
			broken = "has gone back"
		case a.Blocked() != (phase == structs.PhaseBlocked), a.Withheld() && phase > structs.PhaseAttaching && !a.Vacated:
			broken = "is withheld in the wrong phase"
		case phase < structs.PhaseAssigned && a.ClientStatus != structs.AllocClientPending:
			broken = "has a status that its node cannot have reported"
		case a.Vacated && !a.Ended(), a.Released != (a.Vacated && !a.Attached()):
			broken = "is vacated or released at the wrong time"
		case (a.Successor != "" || a.PreemptedBy != "") && !stopped, a.Successor != "" && a.PreemptedBy != "":
			broken = "has promised room that it cannot give"
		case stopped != (a.WhyStopped() != 0), a.StopCause != 0 && !snapshot.Has(feature.StopCauses):
			broken = "has the wrong cause"
		default:
			continue
		}
		w.t.Fatalf("%s, from phase %d to %d, %s: %+v", a.Name(), was, phase, broken, a)
	}
}

func (w *world) checkCounts(snapshot *state.Snapshot, record *state.JobRecord, allocs []*structs.Allocation) {
	var open, blocked, live, counted int
	for eval := range snapshot.OpenEvals(record.Key()) {
		open++
		if eval.Status == structs.EvalStatusBlocked {
			blocked++
		}
	}
	if open != record.OpenEvals || blocked > 1 {
		w.t.Fatalf("job %s counts %d open evaluations, and has %d, of which %d are blocked", record.Key().ID, record.OpenEvals, open, blocked)
	}
	for _, alloc := range allocs {
		if state.AllocJob(alloc) == record.Key() && !alloc.Ended() && alloc.Job.CreateIndex == record.Job().CreateIndex {
			live++
		}
	}
	for _, group := range record.Summary.Summary {
		counted += group.Starting + group.Running + group.Unknown
	}
	if live != counted {
		w.t.Fatalf("job %s counts %d live allocations, and has %d", record.Key().ID, counted, live)
	}
}

// checkAddresses compares the claims with what the allocations say that they have.
func (w *world) checkAddresses(snapshot *state.Snapshot, allocs []*structs.Allocation) {
	w.checkClaimList(snapshot)
	holders := map[netip.Addr]string{}
	for _, alloc := range allocs {
		for held := range ipam.Claimed(alloc) {
			address := held.Address.Addr()
			if alloc.Released || alloc.WaitsFor != "" && ipam.Has(snapshot.Alloc(alloc.WaitsFor), address) {
				continue
			}
			if holders[address] != "" {
				w.t.Fatalf("%s is held by %s and %s", address, holders[address], alloc.ID)
			}
			holders[address] = alloc.ID
		}
	}
	for claim := range snapshot.AddressClaims() {
		if holders[claim.Address] != claim.AllocID || (!claim.Wanted() || claim.Foreign) != (claim.FreeAt != 0) {
			w.t.Fatalf("the claim %+v is held by %q", claim, holders[claim.Address])
		}
		delete(holders, claim.Address)
		if claim.Wanted() && claim.Pool != "" && !mayHold(snapshot.IPPool(claim.Pool), claim.Address) {
			w.t.Fatalf("the claim %+v is outside its pool", claim)
		}
		if !claim.Kept {
			continue
		}
		// checkNoPassIsDue sees to those beyond a service's count.
		job := snapshot.Job(keyOf(claim.JobID)).Job()
		mayDefer := job.Type == structs.JobTypeService && !job.Stop && ipam.BeyondCount(job, claim)
		if !ipam.Keeps(job, claim) && !mayDefer {
			w.t.Fatalf("the claim %+v is kept for nothing", claim)
		}
	}
	if len(holders) > 0 {
		w.t.Fatalf("these are held without a claim: %v", holders)
	}
}

// mayHold allows for a subnet's pool, which excludes whatever the cloud says, claimed or not.
func mayHold(pool *structs.IPPool, address netip.Addr) bool {
	if pool == nil || pool.Subnet != "" {
		return pool != nil
	}
	usable, _ := ipam.Usable(pool)
	return usable.Contains(address)
}

// checkAttachments holds that the controllers are shown all their work, and that no two allocations contend for a volume.
func (w *world) checkAttachments(snapshot *state.Snapshot, allocs []*structs.Allocation) {
	shown := slices.Collect(snapshot.Attachments())
	var holders []*structs.Allocation
	for _, alloc := range allocs {
		if alloc.Released || !alloc.Attached() && len(alloc.Volumes) == 0 {
			continue
		}
		node := snapshot.Node(alloc.NodeID)
		stranded := len(alloc.Volumes) > 0 && (node == nil || node.Status == structs.NodeStatusDown)
		if alloc.Attached() && !alloc.Blocked() && (alloc.Withheld() || alloc.Vacated || stranded) && !slices.Contains(shown, alloc) {
			w.t.Fatalf("the controllers are not shown %+v", alloc)
		}
		for _, other := range holders {
			if ledger.Contends(alloc, other) && alloc.WaitsFor != other.ID && other.WaitsFor != alloc.ID {
				w.t.Fatalf("%s and %s share a volume", alloc.ID, other.ID)
			}
		}
		holders = append(holders, alloc)
	}
}

// The most that a node of a random history offers.
const (
	simulatedMemory    = 600
	simulatedAddresses = 3
	simulatedSlots     = 3
)

// load is what may be running on a node at once, added up without the ledger's help.
type load struct {
	memory, addresses int64
	slots             []string
}

func (w *world) loadOf(nodeID string) (sum load) {
	for _, alloc := range w.allocs() {
		if alloc.NodeID != nodeID || alloc.Released || alloc.Blocked() {
			continue
		}
		if alloc.ENI != nil && alloc.ENI.Way != structs.ENIBranch && ledger.Holds(alloc, alloc.ENI.Stage) {
			sum.slots = append(sum.slots, alloc.ID)
		}
		for _, claim := range alloc.Volumes {
			if ledger.Holds(alloc, claim.Stage) && !slices.Contains(sum.slots, claim.ID) {
				sum.slots = append(sum.slots, claim.ID)
			}
		}
		if !alloc.Vacated {
			sum.memory += alloc.Resources.Tasks[0].MemoryMB
			if slices.Contains(alloc.Resources.Addressed, "cni/x") {
				sum.addresses++
			}
		}
	}
	return sum
}

// checkCapacity holds that no node is overfull, and no replica placed twice.
func (w *world) checkCapacity(atRest bool) {
	for _, node := range w.nodes() {
		if sum := w.loadOf(node.ID); sum.memory > simulatedMemory || sum.addresses > simulatedAddresses || len(sum.slots) > simulatedSlots {
			w.t.Fatalf("node %s has %+v", node.Name, sum)
		}
	}
	type slot struct {
		job, group, node, canaryOf string
		index                      int
	}
	var slots []slot
	for _, alloc := range w.allocs() {
		if alloc.ClientStatus == structs.AllocClientUnknown {
			w.wasUnknown[alloc.ID] = true
		}
		// A replica that outlasts its node's silence may come back beside its replacement.
		if !isLive(alloc) || !atRest && w.wasUnknown[alloc.ID] {
			continue
		}
		taken := slot{job: alloc.JobID, group: alloc.TaskGroup, index: alloc.Index}
		if strings.HasPrefix(alloc.Job.Type, "sys") {
			taken.node = alloc.NodeID
		}
		canary := alloc.Rollout != nil && alloc.Rollout.Canary
		if canary {
			w.canaryOf[alloc.ID] = alloc.Rollout.DeploymentID
		}
		if canary || !atRest { // it doubles its slot until the pass after its promotion
			taken.canaryOf = w.canaryOf[alloc.ID]
		}
		if slices.Contains(slots, taken) {
			w.t.Fatalf("%+v is placed twice", taken)
		}
		slots = append(slots, taken)
	}
}

// restoresPlugin reports whether a placement replaces a CSI plugin that has ended on the same, draining node.
func restoresPlugin(snapshot *state.Snapshot, placed structs.Placement) bool {
	previous := snapshot.Alloc(placed.Previous)
	return previous != nil && previous.Ended() && previous.NodeID == placed.NodeID &&
		snapshot.Node(placed.NodeID).Draining() && len(previous.Group().CSIPlugins()) > 0
}

// checkPlans follows the commit of a batch. A limit may fall below what is held, but nothing is added beyond it.
func (w *world) checkPlans(before *state.Snapshot, batch *state.CommitPlans, result *state.Result) {
	after := w.store.Snapshot()
	for i, plan := range batch.Plans {
		if result.Err != nil || result.Rejected[i] != nil {
			continue
		}
		w.checkPace(before, plan)
		for _, group := range plan.Groups {
			for _, placed := range group.Placements {
				node := after.Node(placed.NodeID)
				if !node.Schedulable() && !restoresPlugin(after, placed) || placed.WaitsFor == "" && placed.Evicts == nil && w.loadOf(node.ID).memory > node.NodeResources.Memory.MemoryMB {
					w.t.Fatalf("%s is placed on node %s, which is closed or full", placed.ID, node.Name)
				}
			}
		}
	}
}

// checkNoPassIsDue asks a new planner, which cannot have missed a wake-up. Until
// all is at rest, a replica may count as queued that only a rollout's pace holds back now.
func (w *world) checkNoPassIsDue(atRest bool) {
	snapshot := w.store.Snapshot()
	fresh := New(snapshot, w.term, [32]byte{}, hclog.NewNullLogger())
	for record := range snapshot.Jobs(state.AllNamespaces, "") {
		waits := slices.ContainsFunc(slices.Collect(snapshot.OpenEvals(record.Key())), func(e *structs.Evaluation) bool { return e.Status == structs.EvalStatusBlocked })
		if record.Job().Type == structs.JobTypeSysBatch && !waits {
			continue // it follows the nodes only while it waits for room
		}
		fresh.cluster.SetThorough(true)
		plan := fresh.schedule(record.Key(), scheduler.Request{Job: record.Job(), Now: w.now})
		w.checkReasons(record.Key(), plan)
		w.checkDryRun(fresh, record.Key(), plan)
		for claim := range snapshot.KeptAddresses(record.Key()) {
			if ipam.BeyondCount(record.Job(), claim) && !slices.Contains(plan.Deferred, claim.TaskGroup) {
				w.t.Fatalf("the claim %+v is kept beyond a count that applies", claim)
			}
		}
		for name, outcome := range plan.Groups {
			if counted := record.Summary.Summary[name].Queued; plan.Size() > 0 || outcome.Queued > counted || atRest && outcome.Queued < counted {
				w.t.Fatalf("job %s is due a pass at index %d: group %s counts %d as queued, and would get %+v, in a plan of %d placements and %d stops",
					record.Key().ID, snapshot.Index(), name, counted, outcome, len(plan.Place), len(plan.Stop))
			}
		}
	}
}

func (w *world) checkNothingIsDue() {
	w.checkNoPassIsDue(true)
	snapshot := w.store.Snapshot()
	for eval := range snapshot.Evals("") {
		if eval.Status == structs.EvalStatusPending {
			w.t.Fatalf("%+v is still pending", eval)
		}
	}
	for _, alloc := range w.allocs() {
		if alloc.Withheld() || isLive(alloc) && snapshot.Job(state.AllocJob(alloc)) == nil {
			w.t.Fatalf("%+v is withheld, or outlives its job: %+v %+v", alloc, alloc.ENI, alloc.Volumes)
		}
	}
}

// checkNothingIsLeft holds once every job is purged, and the garbage collected.
func (w *world) checkNothingIsLeft() {
	snapshot := w.store.Snapshot()
	claims := slices.Collect(snapshot.AddressClaims())
	evals := slices.Collect(snapshot.Evals(""))
	deployments := slices.Collect(snapshot.Deployments(""))
	if allocs := w.allocs(); len(claims)+len(allocs)+len(evals)+len(deployments) > 0 {
		w.t.Fatalf("%d claims, %d allocations, %d evaluations and %d deployments are left", len(claims), len(allocs), len(evals), len(deployments))
	}
	for node := range snapshot.Nodes("") {
		if account := snapshot.Account(node.ID); !account.Equal(&ledger.Account{}) {
			w.t.Fatalf("node %s still holds %v", node.Name, account)
		}
	}
}

// checkLiftedDeadlines compares the deadlines that are shown, which follow from running totals, with a recount.
func (w *world) checkLiftedDeadlines(allocs []*structs.Allocation) {
	snapshot := w.store.Snapshot()
	for d := range snapshot.Deployments("") {
		if !d.Active() || !snapshot.Has(feature.RoomStopsDeadline) {
			continue
		}
		key := state.DeploymentJob(d)
		for name, shown := range snapshot.WithLiftedDeadlines(d).TaskGroups {
			waits, unproven := snapshot.Job(key).Summary.Summary[name].Queued > 0, false
			for _, alloc := range allocs {
				switch rollout := alloc.Rollout; {
				case state.AllocJob(alloc) != key, alloc.TaskGroup != name, alloc.ToldToStop(), alloc.Phase() == structs.PhaseUnknown:
				case alloc.Phase() < structs.PhaseAssigned:
					waits = true
				case rollout != nil && rollout.DeploymentID == d.ID:
					unproven = unproven || rollout.Healthy == nil || !*rollout.Healthy
				}
			}
			if part := d.TaskGroups[name]; part.RequireProgressBy != 0 && d.Status == structs.DeploymentRunning && shown.WaitsForRoom != (waits && !unproven) {
				w.t.Fatalf("group %s of %s is shown as %+v; by a recount, waits is %v and unproven %v", name, key.ID, shown, waits, unproven)
			}
		}
	}
}
