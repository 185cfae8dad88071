package e2e

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/shoenig/test/must"
)

// A variable, a lock and a job are each modelled as a cell. No value is written
// twice, so one stands for the index or the lock's ID that came with it.
type cell struct {
	value  string // "" while there is none
	locked bool
}

type verb string

const (
	verbRead    verb = "read"
	verbPut     verb = "put"
	verbSwap    verb = "swap" // put, if the cell has the expected value
	verbAcquire verb = "acquire"
	verbRelease verb = "release" // of the lock that was acquired with the expected value
	verbEnd     verb = "end"     // follows all that was answered
)

type outcome string

const (
	outcomeDone    outcome = "done"
	outcomeRefused outcome = "refused"
	// outcomeUnknown is that of a write that may take effect at any later time, or never.
	outcomeUnknown outcome = "unknown"
)

type cellCall struct {
	key           string
	verb          verb
	expect, value string
}

type cellAnswer struct {
	outcome outcome
	seen    cell // by a read
}

// afterEnd is the state in which the writes that never took effect are put away.
var afterEnd = cell{value: "(end)"}

// effect returns what a write makes of a cell, and whether it is accepted.
func (call cellCall) effect(before cell) (cell, bool) {
	switch call.verb {
	case verbSwap:
		return cell{value: call.value}, before == cell{value: call.expect}
	case verbAcquire:
		return cell{value: call.value, locked: true}, !before.locked
	case verbRelease:
		return cell{value: before.value}, before == cell{value: call.expect, locked: true}
	default:
		return cell{value: call.value}, !before.locked
	}
}

var cellModel = porcupine.Model{
	Partition: func(operations []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, operation := range mergeUnseen(operations) {
			key := operation.Input.(cellCall).key
			if byKey[key] == nil {
				byKey[key] = []porcupine.Operation{endOf(operations)}
			}
			byKey[key] = append(byKey[key], operation)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return cell{} },
	Step: func(state, input, output any) (bool, any) {
		before, call, answer := state.(cell), input.(cellCall), output.(cellAnswer)
		after, accepted := call.effect(before)
		switch {
		case call.verb == verbEnd, before == afterEnd:
			return true, afterEnd
		case call.verb == verbRead:
			return answer.seen == before, before
		case answer.outcome == outcomeRefused:
			return !accepted, before
		case answer.outcome == outcomeUnknown: // one without effect waits for the end, which keeps the search small
			return accepted && after != before, after
		default:
			return accepted, after
		}
	},
	DescribeOperation: func(input, output any) string { return fmt.Sprintf("%+v → %+v", input, output) },
}

// mergeUnseen gives one value to the unknown writes whose own no call ever met. No call can
// tell those apart, and the search would otherwise try every subset of them in every order.
func mergeUnseen(operations []porcupine.Operation) []porcupine.Operation {
	met := map[string]bool{}
	for _, operation := range operations {
		met[operation.Input.(cellCall).expect], met[operation.Output.(cellAnswer).seen.value] = true, true
	}
	merged := slices.Clone(operations)
	for i, operation := range merged {
		if call := operation.Input.(cellCall); operation.Output.(cellAnswer).outcome == outcomeUnknown && !met[call.value] {
			call.value = "(unseen)"
			merged[i].Input = call
		}
	}
	return merged
}

// never is when a write with an unknown outcome returns.
const never = math.MaxInt64

func endOf(operations []porcupine.Operation) porcupine.Operation {
	var last int64
	for _, operation := range operations {
		last = max(last, operation.Call)
		if operation.Return != never {
			last = max(last, operation.Return)
		}
	}
	return porcupine.Operation{Input: cellCall{verb: verbEnd}, Output: cellAnswer{}, Call: last + 1, Return: last + 2}
}

func TestChaosModelRejectsAnomalies(t *testing.T) {
	type step struct {
		call   cellCall
		answer cellAnswer
	}
	write := func(verb verb, expect, value string, outcome outcome) step {
		return step{cellCall{verb: verb, expect: expect, value: value}, cellAnswer{outcome: outcome}}
	}
	put := func(value string, outcome outcome) step { return write(verbPut, "", value, outcome) }
	read := func(value string) step {
		return step{cellCall{verb: verbRead}, cellAnswer{outcomeDone, cell{value: value}}}
	}
	acquireA := write(verbAcquire, "", "a", outcomeDone)
	outage := []step{put("a", outcomeDone)}
	for i := range 100 {
		outage = append(outage, put(fmt.Sprint(i), outcomeUnknown))
	}
	for name, c := range map[string]struct {
		want  porcupine.CheckResult
		steps []step // one after the other
	}{
		"an unknown write lands late":       {porcupine.Ok, []step{put("a", outcomeUnknown), put("b", outcomeDone), read("b"), read("a")}},
		"an unknown write never lands":      {porcupine.Ok, []step{put("a", outcomeDone), write(verbSwap, "x", "b", outcomeUnknown), read("a")}},
		"an unknown release frees a lock":   {porcupine.Ok, []step{acquireA, write(verbRelease, "a", "", outcomeUnknown), write(verbAcquire, "", "b", outcomeDone)}},
		"an unknown write causes a refusal": {porcupine.Ok, slices.Concat(outage, []step{write(verbSwap, "a", "b", outcomeRefused)})},
		"many unknown writes never land":    {porcupine.Ok, slices.Concat(outage, []step{read("a")})},
		"a stale read among unknown writes": {porcupine.Illegal, slices.Concat(outage, []step{read("7"), read("a")})},
		"a stale read":                      {porcupine.Illegal, []step{put("a", outcomeDone), put("b", outcomeDone), read("a")}},
		"a lost write":                      {porcupine.Illegal, []step{put("a", outcomeDone), read("")}},
		"a write that lands twice":          {porcupine.Illegal, []step{put("a", outcomeUnknown), read("a"), put("b", outcomeDone), read("a")}},
		"a refused write that lands":        {porcupine.Illegal, []step{write(verbSwap, "x", "a", outcomeRefused), read("a")}},
		"a refusal without cause":           {porcupine.Illegal, []step{put("a", outcomeDone), write(verbSwap, "a", "b", outcomeRefused)}},
		"two winners of one swap":           {porcupine.Illegal, []step{write(verbSwap, "", "a", outcomeDone), write(verbSwap, "", "b", outcomeDone)}},
		"two holders of one lock":           {porcupine.Illegal, []step{acquireA, write(verbAcquire, "", "b", outcomeDone)}},
	} {
		var operations []porcupine.Operation
		for i, step := range c.steps {
			operations = append(operations, operationOf(step.call, step.answer, time.Duration(2*i), time.Duration(2*i+1)))
		}
		must.Eq(t, c.want, porcupine.CheckOperationsTimeout(cellModel, operations, patience), must.Sprint(name))
	}
}

func operationOf(call cellCall, answer cellAnswer, sent, answered time.Duration) porcupine.Operation {
	if answer.outcome == outcomeUnknown {
		answered = never
	}
	return porcupine.Operation{Input: call, Output: answer, Call: int64(sent), Return: int64(answered)}
}
