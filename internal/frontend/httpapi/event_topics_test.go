package httpapi

import (
	"encoding/json"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestTheEventOfAVolumeHasNoSecrets(t *testing.T) {
	volume := &structs.CSIVolume{
		ID: "data", Secrets: map[string]string{"password": "hunter2"},
		MountOptions: &structs.CSIMountOptions{MountFlags: []string{"pass=hunter2"}},
	}
	payload, err := json.Marshal(payloadOf(view{h: new(handler), snapshot: state.New().Snapshot()}, nil, &state.Event{Row: volume}))
	must.NoError(t, err)
	must.StrContains(t, string(payload), `"ID":"data"`)
	must.StrNotContains(t, string(payload), "hunter2")
}
