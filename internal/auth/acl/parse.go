package acl

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/suggest"
)

const maxPolicySize = 256 << 10

// Parse returns what the rules of one policy grant. They are in HCL or JSON.
// Its error has a line for each problem.
func Parse(source string) (*Grants, error) {
	if len(source) > maxPolicySize {
		return nil, fmt.Errorf("the rules are larger than %d KiB: split them among several policies", maxPolicySize>>10)
	}
	document, err := readDocument(source)
	if err != nil {
		return nil, err
	}
	p := policyReader{grants: Merge()}
	for _, block := range document.inner {
		p.readBlock(block)
	}
	if len(p.problems) > 0 {
		return nil, errors.Join(p.problems...)
	}
	return p.grants, nil
}

type policyReader struct {
	grants   *Grants
	problems []error
}

func (p *policyReader) refuse(e entry, format string, args ...any) {
	p.problems = append(p.problems, e.problem(format, args...))
}

func (p *policyReader) refuseUnknown(e entry, what, typed string, known []string) {
	slices.Sort(known)
	if meant := suggest.Closest(typed, known); meant != "" {
		p.refuse(e, "unknown %s %q; did you mean %q?", what, typed, meant)
	} else {
		p.refuse(e, "unknown %s %q: use one of %s", what, typed, strings.Join(known, ", "))
	}
}

func (p *policyReader) members(e entry) []entry {
	members, err := e.members()
	if err != nil {
		p.problems = append(p.problems, err)
	}
	return members
}

func (p *policyReader) readBlock(block entry) {
	subject, known := subjects[block.key]
	switch {
	case !known:
		p.refuseUnknown(block, "block", block.key, slices.Collect(maps.Keys(subjects)))
	case block.key == "namespace":
		p.grants.namespaces.merge(p.readNamed(block, subject))
	case block.key == "node_pool":
		p.grants.pools.merge(p.readNamed(block, subject))
	case block.key == "host_volume":
		p.grants.hostVolumes.merge(p.readNamed(block, subject))
	case p.grants.areas[block.key] != nil:
		p.refuse(block, "a policy has one %s block: remove one", block.key)
	default:
		before := len(p.problems)
		p.grants.areas[block.key] = p.readRule(block.key, block, subject)
		if len(p.grants.areas[block.key]) == 0 && len(p.problems) == before {
			p.refuse(block, `the %s block says nothing: add policy = "read", "write" or "deny"`, block.key)
		}
	}
}

func (p *policyReader) readNamed(block entry, subject subject) rules {
	found, named := rules{}, p.members(block)
	if block.shape == blockShape && len(named) == 0 || slices.ContainsFunc(named, isSetting) {
		p.refuse(block, `the %s block needs a name, as in %[1]s "default" { ... }`, block.key)
		return nil
	}
	for _, rule := range named {
		switch {
		case subject.names.MatchString(rule.key):
		case block.key == "path":
			p.refuse(rule, "the path %q must not be empty or start with /", rule.key)
		default:
			p.refuse(rule, "%q cannot name a %s: use up to 128 letters, digits, dashes, underscores and *", rule.key, block.key)
		}
		found.merge(rules{rule.key: p.readRule(block.key, rule, subject)})
	}
	return found
}

// isSetting reports whether an entry is a key with a plain value, and so no label.
func isSetting(e entry) bool {
	_, err := e.members()
	return err != nil
}

func (p *policyReader) readRule(kind string, rule entry, subject subject) capabilities {
	var keys []string
	for key, has := range map[string]bool{
		"policy": subject.policies != nil, "capabilities": subject.capabilities != nil, "variables": kind == "namespace",
	} {
		if has {
			keys = append(keys, key)
		}
	}
	granted, seen := capabilities{}, map[string]bool{}
	for _, setting := range p.members(rule) {
		switch {
		case !slices.Contains(keys, setting.key):
			p.refuseUnknown(setting, kind+" key", setting.key, keys)
		case seen[setting.key]:
			p.refuse(setting, "%s is set twice in one block: remove one", setting.key)
		case setting.key == "policy":
			granted.add(p.readPolicy(kind, setting, subject))
		case setting.key == "capabilities":
			granted.add(p.readCapabilities(kind, setting, subject))
		default:
			p.readVariables(rule.key, setting)
		}
		seen[setting.key] = true
	}
	return granted
}

func (p *policyReader) readPolicy(kind string, setting entry, subject subject) []Capability {
	granted, known := subject.policies[setting.text]
	switch {
	case setting.shape != textShape:
		p.refuse(setting, `policy must be a string, such as "read"`)
	case !known && setting.text != "":
		p.refuseUnknown(setting, kind+" policy", setting.text, slices.Collect(maps.Keys(subject.policies)))
	}
	return granted
}

func (p *policyReader) readCapabilities(kind string, setting entry, subject subject) (granted []Capability) {
	if setting.shape != listShape || slices.ContainsFunc(setting.inner, func(e entry) bool { return e.shape != textShape }) {
		p.refuse(setting, "capabilities must be a list of strings, such as [%q]", subject.capabilities[0])
		return nil
	}
	known := []string{string(deny)}
	for _, capability := range subject.capabilities {
		known = append(known, string(capability))
	}
	for _, item := range setting.inner {
		if !slices.Contains(known, item.text) {
			p.refuseUnknown(item, kind+" capability", item.text, known)
		}
		granted = append(granted, Capability(item.text))
	}
	return granted
}

func (p *policyReader) readVariables(namespace string, block entry) {
	paths := p.members(block)
	if len(paths) == 0 && !isSetting(block) {
		p.refuse(block, `the variables block needs a path, as in path "project/*" { capabilities = ["read"] }`)
	}
	for _, path := range paths {
		if path.key != "path" {
			p.refuseUnknown(path, "variables key", path.key, []string{"path"})
			continue
		}
		for pattern, granted := range p.readNamed(path, variablePathSubject) {
			p.grants.variables.merge(rules{variableName(namespace, pattern): granted})
		}
	}
}
