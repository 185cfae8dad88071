package httpapi

import (
	"reflect"
	"slices"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/berth-scheduler/berth/internal/api"
)

// A field that Nomad's client can send and Berth lacks would make a job fail to register.
func TestEveryFieldOfNomadsJobsIsKnown(t *testing.T) {
	// These are deprecated, or newer than the Nomad that Berth follows. They are empty unless a user sets them.
	refused := []string{"Path", "ExposeConfig", "ExtraClaims", "RunOnFirstRender", "MaxRunDuration"}
	var compare func(path string, theirs, ours reflect.Type)
	compare = func(path string, theirs, ours reflect.Type) {
		theirs = innermost(theirs)
		ours = innermost(ours)
		if theirs.Kind() != reflect.Struct {
			return
		}
		for _, field := range reflect.VisibleFields(theirs) {
			if !field.IsExported() || field.Anonymous || field.Tag.Get("json") == "-" || slices.Contains(derived[ours], field.Name) {
				continue
			}
			if known := memberType(ours, field.Name); known != nil {
				compare(path+"."+field.Name, field.Type, known)
			} else if !slices.Contains(refused, field.Name) {
				t.Errorf("%s.%s is unknown", path, field.Name)
			}
		}
	}
	compare("", reflect.TypeFor[nomad.JobPlanRequest](), reflect.TypeFor[api.JobPlanRequest]())
}

func innermost(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t
}
