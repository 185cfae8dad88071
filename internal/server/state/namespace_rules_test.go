package state

import (
	"bytes"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestCapabilitiesLeaveNoWayToTheHostsNetwork(t *testing.T) {
	may := &structs.NamespaceCapabilities{
		EnabledTaskDrivers: []string{"docker", "raw_exec"}, DisabledTaskDrivers: []string{"raw_exec"},
		DisabledNetworkModes: []string{"host", "cni/lan"},
	}
	for _, c := range []struct {
		modes     []string
		driver    string
		own       any
		complaint string
	}{
		{[]string{"bridge"}, "docker", nil, ""},
		{[]string{"bridge"}, "docker", "", ""},
		{[]string{"bridge"}, "docker", "none", ""},
		{[]string{"bridge"}, "raw_exec", nil, `driver "raw_exec"`},
		{[]string{"bridge"}, "exec", nil, `driver "exec"`},
		{nil, "docker", nil, "it has no network block"},
		{[]string{"host"}, "docker", nil, `mode "host"`},
		{[]string{"bridge", "cni/lan"}, "docker", nil, `mode "cni/lan"`},
		{[]string{"bridge"}, "docker", "host", "network_mode"},
		{[]string{"bridge"}, "docker", "bridge", "network_mode"},
		{[]string{"bridge"}, "docker", "${NOMAD_META_mode}", "network_mode"},
		{[]string{"bridge"}, "docker", "container:other", "network_mode"},
		{[]string{"bridge"}, "docker", "0a1b2c3d", "network_mode"},
		{[]string{"bridge"}, "docker", []any{"host"}, "network_mode"},
	} {
		group := &structs.TaskGroup{
			Name: "g", Tasks: []*structs.Task{{Name: "t", Driver: c.driver, Config: map[string]any{"network_mode": c.own}}},
		}
		for _, mode := range c.modes {
			group.Networks = append(group.Networks, &structs.NetworkResource{Mode: mode})
		}
		problem := capabilityProblem(may, &structs.Job{TaskGroups: []*structs.TaskGroup{group}})
		must.Eq(t, c.complaint == "", problem == "", must.Sprint(c, problem))
		must.StrContains(t, problem, c.complaint)
	}
}

func TestThePoolsOfANamespace(t *testing.T) {
	type pools = structs.NamespaceNodePoolConfiguration
	for _, c := range []struct {
		config pools
		want   []string
	}{
		{pools{Default: "apps"}, []string{"all", "apps", "default", "gpu-1"}},
		{pools{Default: "apps", Allowed: []string{}}, []string{"apps"}},
		{pools{Allowed: []string{"a*"}}, []string{"apps", "default"}},
		{pools{Allowed: []string{"all"}}, []string{"all", "default"}},
		{pools{Allowed: []string{"*"}}, []string{"all", "apps", "default", "gpu-1"}},
		{pools{Denied: []string{"gpu-*"}}, []string{"apps", "default"}},
	} {
		f := fixtureAt(t, feature.Latest)
		must.NoError(t, f.do(Namespaces.PutCommand(&structs.Namespace{Name: "team", NodePoolConfiguration: &c.config})).Err)
		var saved bytes.Buffer
		must.NoError(t, f.Snapshot().Save(&saved))
		restored := New()
		must.NoError(t, restored.Restore(&saved))
		var allowed []string
		for _, pool := range []string{"all", "apps", "default", "gpu-1"} {
			if AllowsPool(restored.Snapshot().Namespace("team"), pool) {
				allowed = append(allowed, pool)
			}
		}
		must.Eq(t, c.want, allowed, must.Sprint(c.config))
	}
}

func TestATightenedRuleHoldsOnEveryPathToNewWork(t *testing.T) {
	namespace := func(edit func(*structs.Namespace)) Command {
		n := &structs.Namespace{Name: structs.DefaultNamespace}
		edit(n)
		return Namespaces.PutCommand(n)
	}
	for complaint, tighten := range map[string]Command{
		`network mode "host"`: namespace(func(n *structs.Namespace) {
			n.Capabilities = &structs.NamespaceCapabilities{EnabledNetworkModes: []string{"bridge"}}
		}),
		`node pool "default"`: namespace(func(n *structs.Namespace) {
			n.NodePoolConfiguration = &structs.NamespaceNodePoolConfiguration{Default: "other", Allowed: []string{}}
		}),
		"job_max_count is 2": &SetJobLimits{Limits: JobLimits{MaxCount: 2, MaxPriority: 200}},
		"job_max_priority":   &SetJobLimits{},
	} {
		f := fixtureAt(t, feature.Latest)
		f.do(&SetJobLimits{Limits: JobLimits{MaxPriority: 200}})
		add := func(id string, edit func(*structs.Job)) (JobKey, error) {
			return JobKey{structs.DefaultNamespace, id}, f.register(id, func(c *RegisterJob) {
				c.Job.Type, c.Job.Priority, c.Job.TaskGroups[0].Count = structs.JobTypeBatch, 150, new(5)
				edit(c.Job)
			}).Err
		}
		asItIs := func(*structs.Job) {}
		live, _ := add("live", asItIs)
		dead, _ := add("dead", asItIs)
		parent, _ := add("parent", func(j *structs.Job) { j.ParameterizedJob = &structs.ParameterizedJobConfig{} })
		cron, _ := add("cron", func(j *structs.Job) { j.Periodic = &structs.PeriodicConfig{Specs: []string{"@yearly"}} })
		f.settleEvals(dead)
		must.Eq(t, structs.JobStatusDead, f.Snapshot().Job(dead).Status())
		must.NoError(t, f.do(tighten).Err)

		must.NoError(t, f.do(scaling(live, "g", 4)).Err)
		must.NoError(t, f.do(&EvaluateJob{Stamp: atSecond(1), Job: live}).Err)
		_, err := add("new", asItIs)
		must.ErrorContains(t, err, complaint)
		_, err = add("live", func(j *structs.Job) {
			j.TaskGroups[0].Count = new(3)
			j.Meta = map[string]string{"also": "changed"}
		})
		must.ErrorContains(t, err, complaint)
		for _, command := range []Command{
			scaling(live, "g", 5), &RevertJob{Stamp: atSecond(1), Job: live},
			&EvaluateJob{Stamp: atSecond(1), Job: dead, ForceReschedule: true},
			&DispatchJob{Stamp: atSecond(1), Parent: parent, ID: "parent/child"}, &ForceLaunch{Stamp: atSecond(1), Job: cron},
		} {
			must.ErrorContains(t, f.do(command).Err, complaint, must.Sprintf("%T", command))
		}
		must.NoError(t, f.do(&StopJob{Stamp: atSecond(1), Job: live}).Err)
	}
}

func TestAsManyVersionsAreKeptAsTheLimitsSay(t *testing.T) {
	for limit, want := range map[int]int{0: 6, 1: 1, 9: 9} {
		f := fixtureAt(t, feature.Latest)
		f.do(&SetJobLimits{Limits: JobLimits{KeptVersions: limit}})
		for count := range 12 {
			must.NoError(t, f.do(scaling(web, "g", count)).Err)
		}
		must.Len(t, want, f.Snapshot().Job(web).Versions)
	}
}
