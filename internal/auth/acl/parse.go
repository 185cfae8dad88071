package acl

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

const maxPolicySize = 256 << 10

// Parse returns what the rules of one policy grant. They are in HCL or JSON.
// Its error has a line for each problem.
func Parse(source string) (*Grants, error) {
	if len(source) > maxPolicySize {
		return nil, fmt.Errorf("the rules are larger than %d KiB: split them among several policies", maxPolicySize>>10)
	}
	root, err := document.Parse("", []byte(source), document.HCL1)
	if err != nil {
		return nil, err
	}
	if root.Shape != document.Object {
		return nil, root.At.Errorf("the rules must be one JSON object")
	}
	p := policyReader{grants: Merge()}
	for _, block := range root.Fields {
		p.readBlock(block)
	}
	if len(p.problems) > 0 {
		return nil, p.problems.Err()
	}
	return p.grants, nil
}

type policyReader struct {
	grants   *Grants
	problems document.Problems
}

func (p *policyReader) refuseUnknown(at document.Position, what, typed string, known []string) {
	slices.Sort(known)
	p.problems.Addf(at, "unknown %s %q%s", what, typed, document.DidYouMean(typed, known, ": use one of "+strings.Join(known, ", ")))
}

func (p *policyReader) members(block document.Field) []document.Field {
	members, isBlock := block.Members()
	if !isBlock {
		p.problems.Addf(block.At, "%s must be a block", block.Name)
	}
	return members
}

func (p *policyReader) readBlock(block document.Field) {
	subject, known := subjects[block.Name]
	switch {
	case !known:
		p.refuseUnknown(block.At, "block", block.Name, slices.Collect(maps.Keys(subjects)))
	case block.Name == "namespace":
		p.grants.namespaces.merge(p.readNamed(block, subject))
	case block.Name == "node_pool":
		p.grants.pools.merge(p.readNamed(block, subject))
	case block.Name == "host_volume":
		p.grants.hostVolumes.merge(p.readNamed(block, subject))
	case p.grants.areas[block.Name] != nil:
		p.problems.Addf(block.At, "a policy has one %s block: remove one", block.Name)
	default:
		before := len(p.problems)
		p.grants.areas[block.Name] = p.readRule(block.Name, block, subject)
		if len(p.grants.areas[block.Name]) == 0 && len(p.problems) == before {
			p.problems.Addf(block.At, `the %s block says nothing: add policy = "read", "write" or "deny"`, block.Name)
		}
	}
}

func (p *policyReader) readNamed(block document.Field, subject subject) rules {
	found, named := rules{}, p.members(block)
	if block.Shape == document.Object && len(named) == 0 || slices.ContainsFunc(named, isSetting) {
		p.problems.Addf(block.At, `the %s block needs a name, as in %[1]s "default" { ... }`, block.Name)
		return nil
	}
	for _, labelled := range named {
		switch {
		case subject.names.MatchString(labelled.Name):
		case block.Name == "path":
			p.problems.Addf(labelled.At, "the path %q must not be empty or start with /", labelled.Name)
		default:
			p.problems.Addf(labelled.At, "%q cannot name a %s: use up to 128 letters, digits, dashes, underscores and *",
				labelled.Name, block.Name)
		}
		found.merge(rules{labelled.Name: p.readRule(block.Name, labelled, subject)})
	}
	return found
}

// isSetting reports whether a field is a key with a plain value, and so no label.
func isSetting(e document.Field) bool {
	_, isBlock := e.Members()
	return !isBlock
}

func (p *policyReader) readRule(kind string, labelled document.Field, subject subject) capabilities {
	var keys []string
	for key, has := range map[string]bool{
		"policy": subject.policies != nil, "capabilities": subject.capabilities != nil, "variables": kind == "namespace",
	} {
		if has {
			keys = append(keys, key)
		}
	}
	granted, seen := capabilities{}, map[string]bool{}
	for _, setting := range p.members(labelled) {
		switch {
		case !slices.Contains(keys, setting.Name):
			p.refuseUnknown(setting.At, kind+" key", setting.Name, keys)
		case seen[setting.Name]:
			p.problems.Addf(setting.At, "%s is set twice in one block: remove one", setting.Name)
		case setting.Name == "policy":
			granted.add(p.readPolicy(kind, setting, subject))
		case setting.Name == "capabilities":
			granted.add(p.readCapabilities(kind, setting, subject))
		default:
			p.readVariables(labelled.Name, setting)
		}
		seen[setting.Name] = true
	}
	return granted
}

func (p *policyReader) readPolicy(kind string, setting document.Field, subject subject) []Capability {
	granted, known := subject.policies[setting.Text]
	switch {
	case !setting.Quoted:
		p.problems.Addf(setting.At, `policy must be a string, such as "read"`)
	case !known && setting.Text != "":
		p.refuseUnknown(setting.At, kind+" policy", setting.Text, slices.Collect(maps.Keys(subject.policies)))
	}
	return granted
}

func (p *policyReader) readCapabilities(kind string, setting document.Field, subject subject) (granted []Capability) {
	if setting.Shape != document.List || slices.ContainsFunc(setting.Items, func(v document.Value) bool { return !v.Quoted }) {
		p.problems.Addf(setting.At, "capabilities must be a list of strings, such as [%q]", subject.capabilities[0])
		return nil
	}
	known := []string{string(deny)}
	for _, capability := range subject.capabilities {
		known = append(known, string(capability))
	}
	for _, item := range setting.Items {
		if !slices.Contains(known, item.Text) {
			p.refuseUnknown(item.At, kind+" capability", item.Text, known)
		}
		granted = append(granted, Capability(item.Text))
	}
	return granted
}

func (p *policyReader) readVariables(namespace string, block document.Field) {
	paths := p.members(block)
	if len(paths) == 0 && !isSetting(block) {
		p.problems.Addf(block.At, `the variables block needs a path, as in path "project/*" { capabilities = ["read"] }`)
	}
	for _, path := range paths {
		if path.Name != "path" {
			p.refuseUnknown(path.At, "variables key", path.Name, []string{"path"})
			continue
		}
		for pattern, granted := range p.readNamed(path, variablePathSubject) {
			p.grants.variables.merge(rules{variableName(namespace, pattern): granted})
		}
	}
}
