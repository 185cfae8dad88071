// Package taskenv works out a task's environment, and interpolates the ${...}
// references that a job leaves for the node.
package taskenv

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// withheld lists the agent's variables that no task inherits.
var withheld = []string{
	"BERTH_TOKEN", "NOMAD_TOKEN", "CONSUL_TOKEN", "CONSUL_HTTP_TOKEN", "CONSUL_HTTP_TOKEN_FILE", "VAULT_TOKEN",
	"NOMAD_LICENSE", "NOMAD_LICENSE_PATH", "CONSUL_LICENSE", "CONSUL_LICENSE_PATH", "VAULT_LICENSE", "VAULT_LICENSE_PATH",
	"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS",
	"BERTH_HTTP_AUTH", "NOMAD_HTTP_AUTH", "CONSUL_HTTP_AUTH",
}

// Input is everything that an environment follows from.
type Input struct {
	Node     *structs.Node
	Alloc    *structs.Allocation
	Task     *structs.Task // nil for the variables of the group alone
	Networks []structs.AllocNetwork
	Dir      allocdir.Dir
	View     allocdir.View
	Tokens   map[string]string // workload identities, by variable
	Rendered map[string]string // the variables that templates set
	Environ  []string          // the agent's, as os.Environ gives it
}

// Env is a task's environment.
type Env struct {
	// Own is what Berth and the job set. Host is what the agent passes on.
	Own, Host map[string]string
	// references resolve like variables, but are not in the environment.
	references map[string]string
	// substituted counts the bytes that references have been replaced by.
	substituted atomic.Int64
	// chainTooLong is set if more than maxChain variables each refer to the next.
	chainTooLong bool
}

// Build returns the environment of in.Task.
func Build(in Input) *Env {
	e := &Env{Own: map[string]string{}, Host: map[string]string{}, references: nodeReferences(in)}
	for _, entry := range in.Environ {
		if name, value, ok := strings.Cut(entry, "="); ok && inherits(in, name) {
			e.Host[name] = value
		}
	}
	e.addAllocation(in)
	e.addNetworks(in.Networks)
	e.addPorts(in)
	e.addUpstreams(in.Alloc.Group())
	meta := map[string]string{}
	if parameterized := in.Alloc.Job.ParameterizedJob; parameterized != nil {
		for _, key := range parameterized.MetaOptional {
			meta[key] = ""
		}
	}
	maps.Copy(meta, in.Alloc.Job.Meta)
	maps.Copy(meta, in.Alloc.Group().Meta)
	if in.Task == nil {
		e.addMeta(meta)
		e.addUpstreams(in.Alloc.Group())
		return e
	}
	e.addTask(in)
	maps.Copy(e.Own, in.Tokens)
	maps.Copy(meta, in.Task.Meta)
	e.addMeta(meta)
	e.addUpstreams(in.Alloc.Group()) // for those that meta names
	e.addJobVariables(in.Task.Env, in.Rendered)
	maps.Copy(e.Own, in.Rendered)
	return e
}

// inherits reports whether one of the agent's variables is passed on. A job that
// is kept from the host's files is kept from its environment, too.
func inherits(in Input, name string) bool {
	switch {
	case in.Task == nil || in.View == allocdir.InImage:
		return false
	case in.View == allocdir.InChroot:
		return name == "PATH"
	}
	return !slices.Contains(withheld, name)
}

func nodeReferences(in Input) map[string]string {
	node := in.Node
	references := map[string]string{
		"node.unique.id": node.ID, "node.unique.name": node.Name, "node.datacenter": node.Datacenter,
		"node.region": in.Alloc.Job.Region, "node.class": node.NodeClass, "node.pool": node.NodePool, "node.zone": node.Zone,
	}
	for key, value := range node.Attributes {
		references["attr."+key] = value
	}
	for key, value := range node.Meta {
		references["meta."+key] = value
	}
	return references
}

func (e *Env) addAllocation(in Input) {
	alloc, job := in.Alloc, in.Alloc.Job
	maps.Copy(e.Own, map[string]string{
		"NOMAD_ALLOC_DIR": in.Dir.Shared(), "NOMAD_ALLOC_ID": alloc.ID, "NOMAD_SHORT_ALLOC_ID": alloc.ID[:8],
		"NOMAD_ALLOC_NAME": alloc.Name(), "NOMAD_ALLOC_INDEX": strconv.Itoa(alloc.Index),
		"NOMAD_JOB_ID": job.ID, "NOMAD_JOB_NAME": job.Name, "NOMAD_GROUP_NAME": alloc.TaskGroup,
		"NOMAD_NAMESPACE": alloc.Namespace, "NOMAD_REGION": job.Region, "NOMAD_DC": in.Node.Datacenter,
	})
	if job.ParentID != "" {
		e.Own["NOMAD_JOB_PARENT_ID"] = job.ParentID
	}
}

func (e *Env) addTask(in Input) {
	name := in.Task.Name
	e.Own["NOMAD_TASK_NAME"] = name
	e.Own["NOMAD_TASK_DIR"] = in.Dir.Local(name)
	e.Own["NOMAD_SECRETS_DIR"] = in.Dir.Secrets(name)
	if in.View != allocdir.OnHost {
		e.Own["NOMAD_ALLOC_DIR"], e.Own["NOMAD_TASK_DIR"], e.Own["NOMAD_SECRETS_DIR"] = "/alloc", "/local", "/secrets"
	}
	share := in.Alloc.Share(name)
	e.Own["NOMAD_CPU_CORES"] = share.Cores.String()
	if asked := in.Task.Resources; asked != nil && asked.MemoryMaxMB > 0 {
		e.Own["NOMAD_MEMORY_MAX_LIMIT"] = strconv.Itoa(asked.MemoryMaxMB)
	}
	if share.Name != "" {
		e.Own["NOMAD_CPU_LIMIT"] = strconv.FormatInt(share.CPU, 10)
		e.Own["NOMAD_MEMORY_LIMIT"] = strconv.FormatInt(share.MemoryMB, 10)
	}
}
