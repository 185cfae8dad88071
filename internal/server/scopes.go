package server

import (
	"context"
	"regexp"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var validName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,128}$`)

func checkName(kind, name string) error {
	if !validName.MatchString(name) {
		return errkind.New(errkind.Invalid, "%q cannot name a %s: use up to 128 letters, digits, dashes and underscores", name, kind)
	}
	return nil
}

func indexOf(result *state.Result, err error) (uint64, error) {
	if err != nil {
		return 0, err
	}
	return result.Index, nil
}

// PutNamespace creates or replaces a namespace, and returns the write's index.
func (s *Server) PutNamespace(ctx context.Context, namespace *structs.Namespace) (uint64, error) {
	if err := checkNamespace(namespace); err != nil {
		return 0, err
	}
	return indexOf(s.write(ctx, state.Namespaces.PutCommand(namespace)))
}

// DeleteNamespace removes a namespace whose jobs are all dead.
func (s *Server) DeleteNamespace(ctx context.Context, name string) (uint64, error) {
	return indexOf(s.write(ctx, state.Namespaces.DeleteCommand("", name)))
}

// PutNodePool creates or replaces a node pool.
func (s *Server) PutNodePool(ctx context.Context, pool *structs.NodePool) (uint64, error) {
	if err := checkName("node pool", pool.Name); err != nil {
		return 0, err
	}
	return indexOf(s.write(ctx, state.NodePools.PutCommand(pool)))
}

// DeleteNodePool removes a node pool without nodes or live jobs.
func (s *Server) DeleteNodePool(ctx context.Context, name string) (uint64, error) {
	return indexOf(s.write(ctx, state.NodePools.DeleteCommand("", name)))
}
