package runner

import (
	"context"

	"github.com/berth-scheduler/berth/client/internal/network"
)

// withNetworkEvents has the tasks' events say which plugin a set-up or a teardown waits for.
func (r *Runner) withNetworkEvents(ctx context.Context) context.Context {
	return network.WithProgress(ctx, func(message string) {
		if r.NetworkError != "" { // The cause stays the last word.
			return
		}
		for _, t := range r.Tasks {
			// A teardown is repeated, and must not push the other events out.
			if len(t.Events) == 0 || t.Events[len(t.Events)-1].DisplayMessage != message {
				r.emit(t, setupEvent(message))
			}
		}
		r.publish()
	})
}
