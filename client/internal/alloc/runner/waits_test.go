package runner

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/render"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// slowVolumes never finishes a mount.
type slowVolumes struct {
	Volumes
	unmounts atomic.Int64
}

func (*slowVolumes) Mount(ctx context.Context, _ *structs.Allocation) error {
	<-ctx.Done()
	return errors.New("interrupted")
}

func (v *slowVolumes) Unmount(context.Context, *structs.Allocation) error {
	v.unmounts.Add(1)
	return nil
}

func TestVolumesAreAwaitedUntilAStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		volumes := &slowVolumes{}
		r := newDriverless(t, &stuckNetwork{})
		r.host.Volumes = volumes
		result := start(t, r)
		time.Sleep(time.Hour)
		must.Eq(t, structs.AllocClientPending, r.Status().Report.ClientStatus)
		r.Stop()
		must.NoError(t, <-result)
		must.Eq(t, structs.AllocClientComplete, r.Status().Report.ClientStatus)
		must.One(t, volumes.unmounts.Load())
	})
}

func TestPoststopTaskDoesNotWaitForEverOnceStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newDriverless(t, &stuckNetwork{})
		r.host.API = render.NewShared(nil)
		spec := r.Alloc.Group().Tasks[0]
		spec.Lifecycle = &structs.TaskLifecycle{Hook: structs.TaskLifecycleHookPoststop}
		spec.Templates = []*structs.Template{{DestPath: "local/out", EmbeddedTmpl: `{{ file "local/absent" }}`}}
		result := start(t, r)
		time.Sleep(2 * poststopPatience)
		must.False(t, r.Status().Report.Vacated)
		r.Stop()
		must.NoError(t, <-result)
		events := r.Status().Report.TaskStates["t"].Events
		must.StrContains(t, events[len(events)-1].DisplayMessage, `still wait. Missing: file "local/absent"`)
	})
}
