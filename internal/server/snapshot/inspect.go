package snapshot

import (
	"io"
	"iter"

	"github.com/berth-scheduler/berth/internal/server/state"
)

// Verify checks an archive's checksums. It does not decode the state, so it
// accepts that of a newer version too.
func Verify(r io.Reader) (Meta, error) {
	var meta Meta
	if err := unpack(r, &meta, io.Discard); err != nil {
		return meta, damaged(err)
	}
	return meta, nil
}

// Contents says what an archive holds.
type Contents struct {
	Meta         Meta
	ClusterID    string
	FeatureLevel int
	Stats        []Stat
}

// Stat is the number of objects of one kind.
type Stat struct {
	Name  string
	Count int
}

// Inspect reads an archive as a restore would.
func Inspect(r io.Reader) (*Contents, error) {
	store, meta, err := Read(r, "")
	if err != nil {
		return nil, err
	}
	saved := store.Snapshot()
	return &Contents{Meta: meta, ClusterID: saved.Cluster().ID, FeatureLevel: saved.Cluster().FeatureLevel, Stats: []Stat{
		stat("Jobs", saved.Jobs(state.AllNamespaces, "")),
		stat("Allocations", saved.Allocs("")),
		stat("Evaluations", saved.Evals("")),
		stat("Nodes", saved.Nodes("")),
		stat("Namespaces", saved.Namespaces("")),
		stat("NodePools", saved.NodePools("")),
		stat("IPPools", saved.IPPools("")),
		stat("AddressClaims", saved.AddressClaims()),
		stat("ACLPolicies", saved.Policies("")),
		stat("ACLTokens", saved.Tokens("")),
		stat("RootKeys", saved.RootKeys()),
	}}, nil
}

func stat[T any](name string, objects iter.Seq[T]) Stat {
	counted := Stat{Name: name}
	for range objects {
		counted.Count++
	}
	return counted
}
