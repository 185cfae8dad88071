package state

import (
	"reflect"

	"github.com/hashicorp/go-memdb"
	"github.com/tinylib/msgp/msgp"
)

// A part of the state is a set of commands and tables.
type part struct {
	commands []func() Command
	tables   []tableEntry
}

var parts = []part{
	core, attachmentPart, deploymentPart, servicePart, variablePart, launchPart, volumePart, cloudPart, selfDrainPart, jobLimitsPart,
}

var core = part{
	commands: []func() Command{
		blank[RegisterJob], blank[StopJob], blank[ScaleJob], blank[EvaluateJob], blank[RegisterNode],
		blank[MarkNodesDown], blank[SetEligibility], blank[ReportAllocs], blank[StopAlloc], blank[CommitPlans],
		blank[PutNamespace], blank[DeleteNamespace], blank[PutNodePool], blank[DeleteNodePool], blank[PurgeNode],
		blank[Collect], blank[SetCluster], blank[MarkRestored], blank[PutPolicy], blank[DeletePolicy],
		blank[CreateToken], blank[UpdateToken], blank[DeleteToken], blank[PutRootKey], blank[DeleteRootKey],
		blank[PutIPPool], blank[DeleteIPPool], blank[EndRest], blank[SetClusterNetwork],
	},
	tables: []tableEntry{
		stored(frameNamespace, namespaces), stored(frameNodePool, nodePools), stored(frameNode, nodes), stored(frameEval, evals),
		stored(framePolicy, policies), stored(frameToken, tokens), stored(frameRootKey, rootKeys),
		stored(frameIPPool, ipPools), stored(frameClaim, claims),
		{schema: jobs.schema}, {schema: allocs.schema}, // these refer to each other: see Save
		derived(books), derived(freeBlocks),
	},
}

func blank[T any, P interface {
	*T
	Command
}]() Command {
	return P(new(T))
}

// tableEntry says how a table is made and, if it has a frame, how snapshots keep it.
type tableEntry struct {
	schema func() *memdb.TableSchema
	frame  frameKind
	row    reflect.Type
	level  int // of a table that the first release lacks
	save   func(*frameWriter, *memdb.Txn)
	load   func(*loader, []byte) error
}

// stored is for a table whose rows are saved as they are.
func stored[T any, P interface {
	*T
	msgp.Marshaler
	msgp.Unmarshaler
}](frame frameKind, t table[T]) tableEntry {
	return tableEntry{
		schema: t.schema, frame: frame, row: reflect.TypeFor[T](),
		save: func(out *frameWriter, txn *memdb.Txn) {
			for row := range t.scan(txn, byID, nil) {
				out.write(frame, P(row))
			}
		},
		load: func(l *loader, row []byte) error { return loadRow[T, P](l, t, row, nil) },
	}
}

// derived is for a table that follows from the others, and is rebuilt on loading.
func derived[T any](t table[T]) tableEntry { return tableEntry{schema: t.schema} }

func allTables() (tables []tableEntry) {
	for _, f := range parts {
		tables = append(tables, f.tables...)
	}
	return tables
}
