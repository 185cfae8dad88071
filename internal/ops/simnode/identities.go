package simnode

import (
	"context"
	"slices"

	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// fetchIdentities gets the tokens that the new allocations' tasks, and their templates, would start with.
// A refusal means that an allocation has ended or changed meanwhile, which the next watch shows.
func (n *node) fetchIdentities(ctx context.Context, allocs []*structs.Allocation) error {
	var wanted []rpc.TaskIdentities
	for _, alloc := range allocs {
		if alloc.DesiredStatus != structs.AllocDesiredRun || alloc.ClientStatus != structs.AllocClientPending {
			continue
		}
		for _, task := range alloc.Group().Tasks {
			var names []string
			for _, block := range identity.Exposed(task) {
				names = append(names, identity.Name(block))
			}
			if len(names) > 0 {
				wanted = append(wanted, rpc.TaskIdentities{AllocID: alloc.ID, Task: task.Name, Names: names})
			}
			if len(task.Templates) == 0 {
				continue
			}
			_, err := n.templates.Token(ctx, n.client, n.credentials, alloc.ID, task, "")
			if err != nil && errkind.KindOf(err) != errkind.Forbidden {
				return err
			}
		}
	}
	for batch := range slices.Chunk(wanted, rpc.MaxSignBatch) {
		if _, err := rpc.SignTasks(ctx, n.client, n.credentials, batch); err != nil {
			return err
		}
	}
	return nil
}
