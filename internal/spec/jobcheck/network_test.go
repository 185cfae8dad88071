package jobcheck

import (
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func eniNetwork(port, groups string) []*structs.NetworkResource {
	network := &structs.NetworkResource{Mode: structs.NetworkModeENI, DynamicPorts: []structs.Port{{Label: port}}}
	if groups != "" {
		network.CNI = &structs.CNIConfig{Args: map[string]string{"berth.eni.security_groups": groups}}
	}
	return []*structs.NetworkResource{network}
}

// jobWith has a task for each list of networks, beside a first that has none.
func jobWith(t *testing.T, own []*structs.NetworkResource, ofTasks ...[]*structs.NetworkResource) *structs.Job {
	group := &structs.TaskGroup{Name: "g", Networks: own}
	for i, networks := range append([][]*structs.NetworkResource{nil}, ofTasks...) {
		group.Tasks = append(group.Tasks, &structs.Task{
			Name: string(rune('a' + i)), Driver: "raw_exec", Config: map[string]any{"command": "true"}, Resources: &structs.Resources{Networks: networks},
		})
	}
	job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{group}}
	job.Canonicalize()
	job.Canonicalize()
	must.NoError(t, job.Validate())
	return job
}

func TestAnENIMayBeAskedForByAnyTask(t *testing.T) {
	job := jobWith(t, []*structs.NetworkResource{{Mode: "bridge"}}, eniNetwork("http", ""), eniNetwork("admin", "sg-1"))
	_, err := runnable(job)
	must.NoError(t, err)
	networks := job.TaskGroups[0].Networks
	must.Len(t, 2, networks)
	must.Len(t, 2, networks[1].DynamicPorts)
	must.Eq(t, "sg-1", networks[1].CNI.Args["berth.eni.security_groups"])

	_, err = runnable(jobWith(t, eniNetwork("http", "sg-1"), eniNetwork("admin", "sg-2")))
	must.ErrorContains(t, err, "this block disagrees with another")
}

func TestENISettings(t *testing.T) {
	for _, c := range []struct{ mode, key, value, refusal string }{
		{"eni", "berth.eni.security_groups", "sg-1,sg-2", ""},
		{"eni", "berth.eni.subnets", "subnet-1,rack.7", ""},
		{"eni", "berth.sticky", "true", ""},
		{"eni", "berth.eni.security_groups", "sg-1,default", `"default" is not the ID of a security group`},
		{"eni", "berth.eni.subnets", "10.0.0.0/24", "is not the ID of a subnet"},
		{"bridge", "berth.eni.subnets", "subnet-1", `needs the network mode "eni"`},
	} {
		_, err := runnable(jobWith(t, []*structs.NetworkResource{{Mode: c.mode, CNI: &structs.CNIConfig{Args: map[string]string{c.key: c.value}}}}))
		if c.refusal == "" {
			must.NoError(t, err)
		} else {
			must.ErrorContains(t, err, c.refusal)
		}
	}
}
