package structs

import (
	"testing"

	"github.com/shoenig/test/must"
)

// A node leaves ${} and ${a$b} as they are, so they can stand for no name.
func TestServiceNameHoldsOnlyReferencesThatNodesResolve(t *testing.T) {
	for name, resolved := range map[string]bool{"web-${node.datacenter}": true, "web-${}": false, "web-${a$b}": false} {
		service := &Service{Name: name, Provider: "nomad"}
		group := &TaskGroup{Name: "g", Services: []*Service{service}, Tasks: []*Task{{Name: "t", Driver: "exec"}}}
		job := &Job{ID: "web", TaskGroups: []*TaskGroup{group}}
		job.Canonicalize()
		must.Eq(t, resolved, job.Validate() == nil, must.Sprint(name))
		must.Eq(t, resolved, service.MayBeNamed("web-dc1"), must.Sprint(name))
	}
}
