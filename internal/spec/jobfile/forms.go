package jobfile

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// inheritance is what a job or group sets for all its tasks.
type inheritance struct {
	vault   *structs.Vault
	secrets []*structs.Secret
}

func (i *inheritance) handTo(tasks []*structs.Task) {
	for _, task := range tasks {
		if task.Vault == nil && i.vault != nil {
			task.Vault = new(*i.vault)
		}
		for _, secret := range i.secrets {
			task.Secrets = append(task.Secrets, new(*secret))
		}
	}
}

// tasksFirst orders the tasks directly under a job before its groups, as Nomad lists them.
func tasksFirst(parent block, children []block) []block {
	if parent.kind != "job" {
		return children
	}
	isTask := func(b block) bool { return b.kind == "task" }
	tasks := slices.DeleteFunc(slices.Clone(children), func(b block) bool { return !isTask(b) })
	return append(tasks, slices.DeleteFunc(children, isTask)...)
}

// decodeSpecial reads the blocks that do not simply fill the field of their name.
func (p *parser) decodeSpecial(b block, parent reflect.Value, path string, inherited *inheritance) bool {
	switch parent := parent.Addr().Interface().(type) {
	case *structs.Job:
		if b.kind != "task" {
			return p.decodeInherited(b, path, inherited)
		}
		path = itemPath("TaskGroups", len(parent.TaskGroups))
		p.file.lines[path] = b.at.Start.Line
		task := decodeNew[structs.Task](p, b, path+".Tasks[0]")
		parent.TaskGroups = append(parent.TaskGroups, &structs.TaskGroup{Name: task.Name, Tasks: []*structs.Task{task}})
		return true
	case *structs.TaskGroup:
		return p.decodeInherited(b, path, inherited)
	case *structs.Task:
		return p.decodeInTask(b, parent, path)
	case *structs.NetworkResource:
		return p.decodeInNetwork(b, parent, path)
	}
	return false
}

func (p *parser) decodeInherited(b block, path string, inherited *inheritance) bool {
	switch {
	case b.kind == "vault" && inherited.vault != nil:
		p.problems.addf(b.at, "there is a vault block here already: merge the two")
	case b.kind == "vault":
		inherited.vault = decodeNew[structs.Vault](p, b, childPath(path, "Vault"))
	case b.kind == "secret":
		inherited.secrets = append(inherited.secrets, decodeNew[structs.Secret](p, b, childPath(path, "Secrets")))
	default:
		return false
	}
	return true
}

func (p *parser) decodeInTask(b block, task *structs.Task, path string) bool {
	switch b.kind {
	case "identity":
		var name string
		if attr := b.body.Attributes["name"]; attr != nil {
			decodeInto(p, attr, b.scope, &name)
		}
		if task.Identity != nil || cmp.Or(name, "default") != "default" {
			p.appendBlock(b, reflect.ValueOf(&task.Identities).Elem(), path+".Identities")
		} else {
			task.Identity = decodeNew[structs.WorkloadIdentity](p, b, path+".Identity")
		}
	case "scaling":
		resource := strings.ToLower(strings.Join(b.labels, " "))
		if resource != "cpu" && resource != "mem" {
			p.problems.addf(b.at, `a task's scaling block is named "cpu" or "mem"; to bound the count, move it to the group`)
			break
		}
		b.labels = nil
		p.appendBlock(b, reflect.ValueOf(&task.ScalingPolicies).Elem(), path+".ScalingPolicies")
		task.ScalingPolicies[len(task.ScalingPolicies)-1].Type = "vertical_" + resource
	default:
		return false
	}
	return true
}

func (p *parser) decodeInNetwork(b block, network *structs.NetworkResource, path string) bool {
	switch b.kind {
	case "port", "reserved_ports":
		var static int
		if attr := b.body.Attributes["static"]; attr != nil {
			decodeInto(p, attr, b.scope, &static)
		}
		if static != 0 {
			p.appendBlock(b, reflect.ValueOf(&network.ReservedPorts).Elem(), path+".ReservedPorts")
		} else {
			p.appendBlock(b, reflect.ValueOf(&network.DynamicPorts).Elem(), path+".DynamicPorts")
		}
	case "eni":
		p.hasLabels(b, 0)
		lists := []string{"security_groups", "subnets"}
		p.allowOnly(&hclsyntax.Block{Type: b.kind, Body: b.body}, lists)
		for _, name := range lists {
			var values []string
			if attr := b.body.Attributes[name]; attr != nil && decodeInto(p, attr, b.scope, &values) {
				p.setCNIArg(network, path, attr, "berth.eni."+name, strings.Join(values, ","))
			}
		}
	case "cni":
		if _, repeated := p.file.lines[path+".CNI"]; repeated || network.CNI == nil {
			return false
		}
		// An eni block came first, and its arguments stay.
		written := decodeNew[structs.CNIConfig](p, b, path+".CNI")
		for key, value := range written.Args {
			p.setCNIArg(network, path, &hclsyntax.Attribute{NameRange: b.at}, key, value)
		}
	default:
		return false
	}
	return true
}

func (p *parser) setCNIArg(network *structs.NetworkResource, path string, from *hclsyntax.Attribute, key, value string) {
	if network.CNI == nil {
		network.CNI = &structs.CNIConfig{}
	}
	if network.CNI.Args == nil {
		network.CNI.Args = map[string]string{}
		p.file.lines[path+".CNI.Args"] = from.NameRange.Start.Line
	}
	if _, taken := network.CNI.Args[key]; taken {
		p.problems.addf(from.NameRange, "the CNI argument %q is set twice: remove one", key)
	}
	network.CNI.Args[key] = value
	p.file.lines[path+".CNI.Args."+key] = from.NameRange.Start.Line
}

// operatorShorthands may stand in place of operator and value, as in version = ">= 1.2".
var operatorShorthands = []string{
	structs.ConstraintRegex, structs.ConstraintVersion, structs.ConstraintSemver, structs.ConstraintSetContains,
	structs.ConstraintSetContainsAll, structs.ConstraintSetContainsAny,
	structs.ConstraintAttributeIsSet, structs.ConstraintAttributeIsNotSet,
}

// isShorthand tells whether the attribute stands for other fields of the block.
func isShorthand(block reflect.Value, name string) bool {
	switch block.Addr().Interface().(type) {
	case *structs.Constraint:
		return name == structs.ConstraintDistinctHosts || name == structs.ConstraintDistinctProperty ||
			slices.Contains(operatorShorthands, name)
	case *structs.Affinity:
		return slices.Contains(operatorShorthands, name)
	case *structs.NetworkResource:
		return name == "address" || name == "sticky"
	}
	return false
}

func (p *parser) decodeShorthand(b block, attr *hclsyntax.Attribute, out reflect.Value, path string) {
	var text string
	if !decodeInto(p, attr, b.scope, &text) {
		return
	}
	switch out := out.Addr().Interface().(type) {
	case *structs.Constraint:
		p.applyOperator(attr, text, path, &out.LTarget, &out.Operand, &out.RTarget)
	case *structs.Affinity:
		p.applyOperator(attr, text, path, &out.LTarget, &out.Operand, &out.RTarget)
	case *structs.NetworkResource:
		if attr.Name != "sticky" || text != "false" {
			p.setCNIArg(out, path, attr, "berth."+attr.Name, text)
		}
	}
}

func (p *parser) applyOperator(attr *hclsyntax.Attribute, text, path string, attribute, operator, value *string) {
	if *operator != "" && *operator != attr.Name {
		p.problems.addf(attr.NameRange, "%s is an operator, and the block has %q already: use a block for each", attr.Name, *operator)
	}
	*operator = attr.Name
	switch attr.Name {
	case structs.ConstraintDistinctProperty:
		*attribute = text
	case structs.ConstraintAttributeIsSet, structs.ConstraintAttributeIsNotSet:
		if on, _ := strconv.ParseBool(text); !on {
			p.problems.addf(attr.NameRange, `%[1]s can only be true: write attribute = "..." and operator = %[1]q`, attr.Name)
		}
	default:
		*value = text
		p.file.lines[path+".RTarget"] = attr.NameRange.Start.Line
	}
}

// fillParserDefaults sets the few defaults that `nomad job run -output` shows.
func fillParserDefaults(block any) {
	switch b := block.(type) {
	case *structs.Constraint:
		b.Operand = cmp.Or(b.Operand, "=")
	case *structs.Affinity:
		b.Operand = cmp.Or(b.Operand, "=")
	case *structs.ScalingPolicy:
		b.Type = cmp.Or(b.Type, "horizontal")
	case *structs.PeriodicConfig:
		if b.Spec != "" || len(b.Specs) > 0 {
			b.SpecType = "cron"
		}
	case *structs.Vault:
		b.Env = cmp.Or(b.Env, new(true))
		b.ChangeMode = cmp.Or(b.ChangeMode, "restart")
	case *structs.Template:
		b.ChangeMode = cmp.Or(b.ChangeMode, "restart")
		b.Perms = cmp.Or(b.Perms, "0644")
		b.Splay = cmp.Or(b.Splay, new(5*time.Second))
	case *structs.ChangeScript:
		b.Timeout = cmp.Or(b.Timeout, new(5*time.Second))
	}
}
