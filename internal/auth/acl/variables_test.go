package acl

import (
	"fmt"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func onPath(namespace, path string, capability Capability) string {
	return fmt.Sprintf(`namespace %q { variables { path %q { capabilities = [%q] } } }`, namespace, path, capability)
}

func allowedOn(grants *Grants, namespace, path string) (allowed []Capability) {
	for _, capability := range []Capability{List, Read, Write, Destroy} {
		if grants.OnVariable(namespace, path, capability) {
			allowed = append(allowed, capability)
		}
	}
	return allowed
}

func TestWhichRuleHoldsForAVariable(t *testing.T) {
	for want, cases := range map[string][][]string{
		"[list read]": {
			{onPath("prod", "a/b", Read)}, {onPath("p*", "a/*", Read)},
			{onPath("prod", "*", deny), onPath("prod", "a/*", Read)}, {onPath("prod", "*", Write), onPath("prod", "a/*", Read)},
		},
		"[write]":         {{onPath("prod", "*", Write)}},
		"[write destroy]": {{onPath("prod", "*", Write), onPath("prod", "*", Destroy)}},
		"[]": {
			{`namespace "prod" { policy = "write" }`}, {onPath("dev", "*", Read)},
			{onPath("prod", "a", Read)}, {onPath("*", "prod*", Read)},
			{onPath("prod", "*", Read), onPath("prod", "a/*", deny)}, {onPath("prod", "*", Read), `namespace "prod" { policy = "deny" }`},
		},
	} {
		for _, policies := range cases {
			must.Eq(t, want, fmt.Sprint(allowedOn(granted(t, policies...), "prod", "a/b")), must.Sprint(policies))
		}
	}
}

func TestATaskReadsItsOwnVariablesUnlessDenied(t *testing.T) {
	task := Workload{"prod", "w*", "g", "t"}
	grants := task.Grants(granted(t, onPath("prod", "nomad/jobs/w*/g", deny)))
	for _, path := range []string{"nomad/jobs", "nomad/jobs/w*", "nomad/jobs/w*/g/t"} {
		must.Eq(t, []Capability{List, Read}, allowedOn(grants, "prod", path))
		must.SliceEmpty(t, allowedOn(grants, "dev", path))
	}
	for _, path := range []string{"nomad", "nomad/jobs/web", "nomad/jobs/w*/g", "nomad/jobs/w*/g/other", "nomad/jobs/w*/g/t/more"} {
		must.SliceEmpty(t, allowedOn(grants, "prod", path))
	}
	must.False(t, grants.InSomeNamespace(ReadJob))

	widened := granted(t, `namespace "secret" { policy = "deny" }`).WithEverywhere(ReadJob)
	must.True(t, widened.InNamespace("dev", ReadJob))
	must.False(t, widened.InNamespace("dev", SubmitJob))
	must.False(t, widened.InNamespace("secret", ReadJob))
}

func TestWhoHoldsAnAttachedPolicy(t *testing.T) {
	task := Workload{"prod", "web", "g", "t"}
	must.False(t, task.Holds(&structs.ACLPolicy{}))
	for to, want := range map[Workload]bool{
		{"prod", "", "", ""}: true, {"prod", "web", "", ""}: true, task: true,
		{}: false, {"dev", "web", "", ""}: false, {"prod", "api", "", ""}: false,
		{"prod", "web", "h", ""}: false, {"prod", "web", "g", "u"}: false,
	} {
		must.Eq(t, want, task.Holds(&structs.ACLPolicy{JobACL: new(structs.JobACL(to))}), must.Sprint(to))
	}
}
