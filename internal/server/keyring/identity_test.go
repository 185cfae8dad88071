package keyring

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestATaskWithTemplatesHasItsDefaultIdentity(t *testing.T) {
	task := &structs.Task{}
	must.SliceEmpty(t, signable(task))
	task.Templates = []*structs.Template{{}}
	must.Eq(t, []*structs.WorkloadIdentity{{}}, signable(task))
	task.Identity = &structs.WorkloadIdentity{TTL: time.Hour}
	must.Eq(t, []*structs.WorkloadIdentity{task.Identity}, signable(task))
}
