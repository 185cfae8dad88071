package planner

import (
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/tools/txtar"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// TestScenarios runs each section of each file in testdata as a script. A line
// is an action of world.do, or "QUERY => ANSWER" for a query of world.ask. The
// planner comes to rest after each action; nodes act only when a line says so.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txtar")
	must.NoError(t, err)
	must.SliceNotEmpty(t, paths)
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		must.NoError(t, err)
		for _, script := range archive.Files {
			t.Run(script.Name, func(t *testing.T) {
				w := newWorld(t)
				for line := range strings.Lines(string(script.Data)) {
					if query, want, ok := strings.Cut(line, "=>"); ok {
						must.EqOp(t, strings.TrimSpace(want), w.ask(strings.Fields(query)), must.Sprint(path, ": ", line))
					} else if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
						w.do(words)
						w.settle()
						w.checkInvariants()
					}
				}
			})
		}
	}
}

var allocIDs = regexp.MustCompile(`[0-9a-f-]{36}`)

func keyOf(id string) state.JobKey { return state.JobKey{Namespace: structs.DefaultNamespace, ID: id} }

func (w *world) do(words []string) {
	if command := w.commandFor(words); command != nil {
		must.NoError(w.t, w.apply(command).Err)
	}
}

// commandFor returns the command that an action stands for, or does it and returns nil.
func (w *world) commandFor(words []string) (command state.Command) {
	switch verb, args := words[0], words[1:]; verb {
	case "node":
		command = &state.RegisterNode{Stamp: w.stamp(), Node: nodeOf(w.t, args[0], args[1:]...)}
	case "down":
		command = &state.MarkNodesDown{Stamp: w.stamp(), NodeIDs: []string{nodeID(args[0])}}
	case structs.NodeEligible, structs.NodeIneligible:
		command = &state.SetEligibility{NodeID: nodeID(args[0]), Eligibility: verb}
	case "run":
		command = &state.RegisterJob{Stamp: w.stamp(), Job: jobOf(w.t, args[0], args[1:]...)}
	case "stop", "purge":
		command = &state.StopJob{Stamp: w.stamp(), Job: keyOf(args[0]), Purge: verb == "purge"}
	case "scale":
		command = &state.ScaleJob{Stamp: w.stamp(), Job: keyOf(args[0]), Event: state.ScaleEvent{Group: "g", Count: new(number(w.t, args[1]))}}
	case "evict":
		command = &state.StopAlloc{Stamp: w.stamp(), ID: w.live(args[0]).ID}
	case structs.AllocClientFailed, structs.AllocClientComplete:
		w.report(w.live(args[0]), verb, true)
	case "node-fault":
		alloc := w.live(args[0])
		report := structs.AllocReport{ID: alloc.ID, ClientStatus: structs.AllocClientFailed, NodeFault: true, Vacated: true}
		command = &state.ReportAllocs{Stamp: w.stamp(), NodeID: alloc.NodeID, Reports: []structs.AllocReport{report}}
	case "uses", "foreign":
		command = w.addressReport(verb, args)
	case "end": // what the job was told to stop, without its release
		for alloc := range w.store.Snapshot().JobAllocs(keyOf(args[0])) {
			if alloc.DesiredStatus == structs.AllocDesiredStop {
				w.report(alloc, structs.AllocClientComplete, false)
			}
		}
	case "pool":
		command = state.IPPools.PutCommand(poolOf(w.t, args[0], args[1:]...))
	case "delete-pool":
		command = state.IPPools.DeleteCommand("", args[0])
	case "cluster-network":
		command = &state.SetClusterNetwork{Network: &structs.ClusterNetwork{CIDRs: []netip.Prefix{netip.MustParsePrefix(args[0])}, NodeMaskV4: 24}}
	case "level": // only as a script's first line
		w.store, w.log, w.terms = state.New(), nil, nil
		w.apply(&state.SetCluster{Cluster: state.Cluster{ID: "test", FeatureLevel: number(w.t, args[0])}})
		w.elect()
	case "upgrade":
		command = &state.SetCluster{Cluster: state.Cluster{FeatureLevel: feature.Latest}}
	case "restore":
		command = &state.MarkRestored{}
	case "purge-node":
		command = &state.PurgeNode{Stamp: w.stamp(), NodeID: nodeID(args[0])}
	case "gc":
		for _, collect := range w.store.Snapshot().Garbage(w.now, state.Retention{}) {
			must.NoError(w.t, w.apply(collect).Err)
		}
	case "both": // two actions, the first of three words, without a pass between them
		w.do(args[:3])
		w.do(args[3:])
	case "converge":
		w.converge()
	case "elect":
		w.elect()
	case "wait":
		duration, err := time.ParseDuration(args[0])
		must.NoError(w.t, err)
		w.pass(duration)
	default:
		command = w.laterCommandFor(verb, args)
	}
	return command
}

func isLive(alloc *structs.Allocation) bool {
	return alloc.Live() && alloc.ClientStatus != structs.AllocClientUnknown
}

// live finds an allocation by NAME, NAME@vVERSION or NAME@NODE.
func (w *world) live(name string) *structs.Allocation {
	for _, alloc := range w.allocs() {
		base, which, _ := strings.Cut(name, "@")
		meant := which == "" || which == fmt.Sprint("v", alloc.Job.Version) || nodeID(which) == alloc.NodeID
		if base == alloc.Name() && meant && isLive(alloc) {
			return alloc
		}
	}
	w.t.Fatalf("no live allocation is called %s", name)
	return nil
}

func (w *world) ask(words []string) string {
	snapshot, key := w.store.Snapshot(), keyOf(words[1])
	tally := map[string]int{}
	switch words[0] {
	case "live": // by node, or by a meta key
		for alloc := range snapshot.JobAllocs(key) {
			if node := snapshot.Node(alloc.NodeID); isLive(alloc) && len(words) > 2 {
				tally[node.Meta[words[2]]]++
			} else if isLive(alloc) {
				tally[node.Name]++
			}
		}
	case "allocs":
		for alloc := range snapshot.JobAllocs(key) {
			tally[fmt.Sprintf("v%d-%s", alloc.Job.Version, phaseOf(alloc))]++
		}
	case "evals":
		for eval := range snapshot.JobEvals(key) {
			tally[eval.Status]++
		}
	case "status":
		if snapshot.Job(key) == nil {
			return "gone"
		}
		return snapshot.Job(key).Status()
	case "refused":
		err := w.apply(w.commandFor(words[1:])).Err
		must.Error(w.t, err)
		cause, _, _ := strings.Cut(allocIDs.ReplaceAllString(err.Error(), "ID"), ":")
		return cause
	case "conflicts":
		for _, conflict := range snapshot.AddressConflicts() {
			tally[conflict.Address.String()] = len(conflict.Users)
		}
	case "hosts": // of the live allocations' ports
		for alloc := range snapshot.JobAllocs(key) {
			if isLive(alloc) {
				tally[fmt.Sprint(alloc.Ports[0].HostIPs)]++
			}
		}
	case "cores": // of the live allocations, as NODE/CORES:MHZ
		for alloc := range snapshot.JobAllocs(key) {
			if task := alloc.Resources.Tasks[0]; isLive(alloc) {
				tally[snapshot.Node(alloc.NodeID).Name+"/"+task.Cores.String()] = int(task.CPU)
			}
		}
	case "blocks":
		return fmt.Sprint(snapshot.Node(nodeID(words[1])).CIDRs)
	case "usage":
		return fmt.Sprintf("%+v", snapshot.PoolUsage(snapshot.IPPool(words[1])))
	case "addresses": // of the live allocations, as INDEX@ADDRESS
		for alloc := range snapshot.JobAllocs(key) {
			for _, held := range alloc.Addresses {
				if isLive(alloc) {
					tally[fmt.Sprint(alloc.Index, "@", held.Address.Addr())]++
				}
			}
		}
		return strings.Join(slices.Sorted(maps.Keys(tally)), " ")
	case "claims":
		for claim := range snapshot.Claims() {
			if claim.JobID == key.ID {
				tally[claim.State+string(claim.Ready.Reason)]++
			}
		}
	case "deployment":
		d := snapshot.Deployment(snapshot.Job(key).Deployment)
		part := d.TaskGroups["g"]
		return fmt.Sprintf("v%d %s %d/%d", d.JobVersion, d.Status, part.HealthyAllocs, part.DesiredTotal)
	case "countdown": // of the progress deadline, as it is shown
		part := snapshot.WithLiftedDeadlines(snapshot.Deployment(snapshot.Job(key).Deployment)).TaskGroups["g"]
		switch {
		case part.WaitsForRoom:
			return "lifted"
		case part.RequireProgressBy != 0:
			return time.Unix(0, part.RequireProgressBy).Sub(w.now).Round(time.Minute).String()
		}
	case "drained":
		return snapshot.Node(nodeID(words[1])).Drain.Status
	case "holds": // of a node's drain
		for _, hold := range snapshot.DrainHolds(snapshot.Node(nodeID(words[1])), w.now) {
			tally[hold.JobID+"-"+string(hold.Cause)]++
		}
	case "names": // of the live allocations, without the job's
		for alloc := range snapshot.JobAllocs(key) {
			if isLive(alloc) {
				tally[fmt.Sprintf("%s[%d]@v%d", alloc.TaskGroup, alloc.Index, alloc.Job.Version)]++
			}
		}
		return strings.Join(slices.Sorted(maps.Keys(tally)), " ")
	case "explain": // what waits for something other than a node
		dryRun, err := w.planner.Try(key, nil, nil, w.now)(w.t.Context())
		must.NoError(w.t, err)
		for _, outcome := range dryRun.Groups {
			for _, hold := range outcome.Holds {
				tally[hold.Cause] += hold.Replicas
			}
		}
	case "known":
		return fmt.Sprint(snapshot.Node(nodeID(words[1])) != nil)
	case "waiting":
		return w.waiting(key)
	default:
		w.t.Fatalf("unknown query %q", words[0])
	}
	var answer []string
	for _, name := range slices.Sorted(maps.Keys(tally)) {
		answer = append(answer, fmt.Sprintf("%s:%d", name, tally[name]))
	}
	return strings.Join(answer, " ")
}

func phaseOf(alloc *structs.Allocation) string {
	switch {
	case alloc.WaitsFor != "":
		return "successor"
	case len(alloc.Evicts) > 0:
		return "preemptor"
	case alloc.Vacated && !alloc.Released:
		return "detaching"
	case alloc.Withheld():
		return "attaching"
	case alloc.ClientStatus == structs.AllocClientLost && !alloc.Released:
		return "stranded"
	case alloc.DesiredStatus == structs.AllocDesiredStop && !alloc.Ended():
		return "stopping"
	}
	return alloc.ClientStatus
}

// waiting returns the queued replicas and the funnel of the blocked evaluation.
func (w *world) waiting(key state.JobKey) string {
	var answer []string
	snapshot := w.store.Snapshot()
	for eval := range snapshot.OpenEvals(key) {
		for _, group := range slices.Sorted(maps.Keys(eval.FailedTGAllocs)) {
			answer = append(answer, fmt.Sprint(snapshot.Job(key).Summary.Summary[group].Queued))
			for _, reason := range eval.FailedTGAllocs[group].Reasons {
				answer = append(answer, fmt.Sprintf("%s:%d", reason.Reason, reason.Nodes))
			}
		}
	}
	return strings.Join(answer, " ")
}
