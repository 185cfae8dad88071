package httpapi

import (
	"encoding/json"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
)

func TestAMissedDeletionNamesItsRow(t *testing.T) {
	for want, event := range map[string]state.Event{
		`{"Deleted":true,"Job":{"ID":"web","Namespace":"prod"}}`:   {Topic: state.JobEvents, Key: "web", Namespace: "prod"},
		`{"Deleted":true,"Volume":{"ID":"db","Namespace":"prod"}}`: {Topic: state.VolumeEvents, Key: "db", Namespace: "prod"},
		`{"Deleted":true,"NodePool":{"Name":"gpu"}}`:               {Topic: state.NodePoolEvents, Key: "gpu"},
		`{"ACLToken":{"AccessorID":"a"},"Deleted":true}`:           {Topic: state.TokenEvents, Key: "a"},
		`{"Deleted":true,"Service":{"ID":"s","JobID":"web","ServiceName":"http"}}`: {
			Topic: state.ServiceEvents, Key: "s", FilterKeys: []string{"web", "http"},
		},
	} {
		event.Deleted = true
		got, err := json.Marshal(payloadOf(view{}, nil, &event))
		must.NoError(t, err)
		must.Eq(t, want, string(got))
	}
}
