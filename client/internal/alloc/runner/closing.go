package runner

import (
	"context"
	"fmt"
	"os"
	"syscall"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
)

// closeDir closes a directory that an earlier agent left open to all, except to the users who work in it now.
func (r *Runner) closeDir(ctx context.Context) {
	if !r.Dir.IsOpen() {
		return
	}
	if err := r.Dir.Admit(r.usersOnHost(ctx)...); err != nil {
		r.log.Error("the allocation's directory is still open to the node's other users", "error", err)
	} else if !r.released() {
		r.log.Info("closed the allocation's directory to the node's other users; " +
			"a log shipper now needs root, and a raw_exec task that changes its own user needs the step in docs/security.md")
	}
}

// usersOnHost returns whom the processes run as that reach the directory by its path on the node.
func (r *Runner) usersOnHost(ctx context.Context) (uids []uint32) {
	for _, spec := range r.Alloc.Group().Tasks {
		t := r.Tasks[spec.Name]
		if t.Run == "" || r.view(spec) != allocdir.OnHost {
			continue
		}
		processes, _ := r.driver(spec).Usage(ctx, t.Run) // a run that has ended has none
		for pid := range processes {
			// Unlike the files in it, this belongs to the process's user even after a change of user.
			if info, err := os.Stat(fmt.Sprint("/proc/", pid)); err == nil {
				uids = append(uids, info.Sys().(*syscall.Stat_t).Uid)
			}
		}
	}
	return uids
}
