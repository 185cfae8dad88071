package planner

import (
	"bytes"
	"fmt"
	"iter"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// copyOf returns a store that has been through a snapshot.
func (w *world) copyOf(store *state.Store) *state.Store {
	var saved bytes.Buffer
	must.NoError(w.t, store.Snapshot().Save(&saved))
	copied := state.New()
	must.NoError(w.t, copied.Restore(&saved))
	w.checkSameState(store, copied)
	return copied
}

// checkReplay applies the log in other batches, and without the snapshots in between.
func (w *world) checkReplay(random *rand.Rand) {
	replica := state.New()
	for position := 0; position < len(w.log); {
		var batch []state.Entry
		for end := min(position+1+random.IntN(40), len(w.log)); position < end; position++ {
			batch = append(batch, w.entry(position))
		}
		replica.Apply(batch...)
	}
	w.checkSameState(w.store, replica)
}

var comparedTopics = []state.Topic{
	state.JobsTopic, state.AllocsTopic, state.EvalsTopic, state.NodesTopic, state.DeploymentsTopic, state.AddressesTopic,
	state.CoolingTopic, state.RoutesTopic, state.AttachmentsTopic, state.VolumesTopic, state.DrainsTopic,
}

// checkSameState compares each row of the tables that a history writes, and what is derived from them.
func (w *world) checkSameState(store, other *state.Store) {
	a, b := store.Snapshot(), other.Snapshot()
	preemption, _ := a.Preemption()
	if otherPreemption, _ := b.Preemption(); preemption != otherPreemption || a.Index() != b.Index() || a.PlanSequence() != b.PlanSequence() ||
		a.Cluster() != b.Cluster() || a.PendingLike(structs.JobTypeService) != b.PendingLike(structs.JobTypeService) ||
		slices.ContainsFunc(comparedTopics, func(topic state.Topic) bool { return a.IndexOf(topic) != b.IndexOf(topic) }) {
		w.t.Fatalf("the replicas' marks differ at index %d", a.Index())
	}
	sameRows(w, a.Jobs(state.AllNamespaces, ""), b.Jobs(state.AllNamespaces, ""), nil)
	sameRows(w, a.Allocs(""), b.Allocs(""), nil)
	sameRows(w, a.Attachments(), b.Attachments(), nil)
	sameRows(w, a.Evals(""), b.Evals(""), nil)
	sameRows(w, a.Deployments(""), b.Deployments(""), nil)
	sameRows(w, a.IPPools(""), b.IPPools(""), nil)
	sameRows(w, a.AddressClaims(), b.AddressClaims(), nil)
	sameRows(w, a.Nodes(""), b.Nodes(""), func(node *structs.Node) {
		if !a.Account(node.ID).Equal(b.Account(node.ID)) {
			w.t.Fatalf("the replicas' accounts of node %s differ at index %d", node.Name, a.Index())
		}
	})
	sameRows(w, a.Volumes(state.AllNamespaces, ""), b.Volumes(state.AllNamespaces, ""), func(volume *structs.CSIVolume) {
		key := state.VolumeKey{Namespace: volume.Namespace, ID: volume.ID}
		sameRow(w, a.VolumeCall(key), b.VolumeCall(key))
	})
}

// sameRows calls also, if it is set, for each row.
func sameRows[T any](w *world, a, b iter.Seq[*T], also func(*T)) {
	rows, seen := slices.AppendSeq(make([]*T, 0, 16), a), 0
	for other := range b {
		seen++
		if seen <= len(rows) {
			sameRow(w, rows[seen-1], other)
		}
		if also != nil {
			also(other)
		}
	}
	if seen != len(rows) {
		w.t.Fatalf("the replicas have %d and %d of %T", len(rows), seen, rows)
	}
}

func sameRow[T any](w *world, a, b *T) {
	if a == b || a != nil && b != nil && w.twins[unsafe.Pointer(a)] == unsafe.Pointer(b) {
		return
	}
	if path, differ := w.twins.difference(reflect.ValueOf(a), reflect.ValueOf(b)); differ {
		w.t.Fatalf("the replicas differ in %T%s:\n%+v\n%+v", a, path, a, b)
	}
	w.twins[unsafe.Pointer(a)] = unsafe.Pointer(b)
}

// twins has the rows and jobs that were found equal. They are immutable, so each pair is compared once.
type twins map[unsafe.Pointer]unsafe.Pointer

var jobType, timeType = reflect.TypeFor[*structs.Job](), reflect.TypeFor[time.Time]()

// difference is reflect.DeepEqual that says where, and takes nil for empty, as a snapshot does.
func (t twins) difference(a, b reflect.Value) (path string, differ bool) {
	switch a.Kind() {
	case reflect.Pointer:
		if a.IsNil() || b.IsNil() || a.UnsafePointer() == b.UnsafePointer() {
			return "", a.IsNil() != b.IsNil()
		}
		isJob := a.Type() == jobType
		if isJob && t[a.UnsafePointer()] == b.UnsafePointer() {
			return "", false
		}
		path, differ = t.difference(a.Elem(), b.Elem())
		if isJob && !differ {
			t[a.UnsafePointer()] = b.UnsafePointer()
		}
		return path, differ
	case reflect.Struct:
		if a.Type() == timeType {
			return "", !a.Interface().(time.Time).Equal(b.Interface().(time.Time))
		}
		for i := range a.NumField() {
			if path, differ := t.difference(a.Field(i), b.Field(i)); differ {
				return "." + a.Type().Field(i).Name + path, true
			}
		}
	case reflect.Slice, reflect.Array:
		for i := range min(a.Len(), b.Len()) {
			if path, differ := t.difference(a.Index(i), b.Index(i)); differ {
				return fmt.Sprintf("[%d]%s", i, path), true
			}
		}
		return "", a.Len() != b.Len()
	case reflect.Map:
		for entry := a.MapRange(); entry.Next(); {
			other := b.MapIndex(entry.Key())
			if !other.IsValid() {
				return fmt.Sprintf("[%v]", entry.Key()), true
			}
			if path, differ := t.difference(entry.Value(), other); differ {
				return fmt.Sprintf("[%v]%s", entry.Key(), path), true
			}
		}
		return "", a.Len() != b.Len()
	default:
		return "", !a.Equal(b)
	}
	return "", false
}
