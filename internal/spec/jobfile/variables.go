package jobfile

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/berth-scheduler/berth/internal/base/textfile"
	"github.com/berth-scheduler/berth/internal/spec/document"
)

// variable is an input variable and the value that it has so far.
type variable struct {
	at       hcl.Range
	kind     cty.Type
	defaults *typeexpr.Defaults // of optional attributes
	rules    hclsyntax.Blocks
	isText   bool // whether a flag's value is taken as it stands, not as an expression
	isSet    bool
	value    cty.Value
}

type variables map[string]*variable

// setVariables defines var. Flags outrank files, files the environment, and that the defaults.
func (p *parser) setVariables(body *hclsyntax.Body) {
	vars := p.declareVariables(body)
	p.readEnvironment(vars)
	empty := p.readVariableFiles(vars)
	p.readFlags(vars)
	if p.problems.count() > 0 {
		return
	}
	values := map[string]cty.Value{}
	for name, v := range vars {
		values[name] = v.value
		if !v.isSet {
			p.problems.addf(v.at, "the variable %[1]q has no value: pass -var %[1]s=VALUE, or give it a default", name)
		}
	}
	p.reportEmptyFiles(empty)
	if p.problems.count() > 0 {
		return
	}
	p.root.Variables["var"] = cty.ObjectVal(values)
	for name, v := range vars {
		for _, rule := range v.rules {
			p.applyRule(name, rule)
		}
	}
}

func (p *parser) declareVariables(body *hclsyntax.Body) variables {
	vars := variables{}
	declare := func(name string, at hcl.Range) *variable {
		if first := vars[name]; first != nil {
			p.problems.addf(at, "the variable %q is already declared on line %d", name, first.at.Start.Line)
		}
		vars[name] = &variable{at: at, kind: cty.DynamicPseudoType, isText: true}
		return vars[name]
	}
	for _, b := range body.Blocks {
		switch {
		case b.Type == "variables":
			p.onlyAttributes(b)
			for _, attr := range document.Attributes(b.Body) {
				p.setDefault(attr.Name, declare(attr.Name, attr.NameRange), attr, true)
			}
		case b.Type != "variable":
		case len(b.Labels) != 1 || !hclsyntax.ValidIdentifier(b.Labels[0]):
			p.problems.addf(b.TypeRange, `a variable needs one name of letters, digits, dashes and underscores, as in variable "image" {`)
		default:
			p.describeVariable(b, declare(b.Labels[0], b.TypeRange))
		}
	}
	return vars
}

func (p *parser) onlyAttributes(b *hclsyntax.Block) {
	if len(b.Labels) > 0 {
		p.problems.addf(b.TypeRange, "the %s block takes no name", b.Type)
	}
	for _, inner := range b.Body.Blocks {
		p.problems.addf(inner.TypeRange, "the %s block holds no blocks: write %s = { ... }", b.Type, inner.Type)
	}
}

func (p *parser) describeVariable(b *hclsyntax.Block, v *variable) {
	p.allowOnly(b, []string{"type", "default", "description"}, "validation")
	v.rules = b.Body.Blocks
	typed := b.Body.Attributes["type"]
	if typed != nil {
		var diags hcl.Diagnostics
		v.kind, v.defaults, diags = typeexpr.TypeConstraintWithDefaults(typed.Expr)
		p.problems.addDiagnostics(diags, typed.SrcRange)
		v.isText = v.kind.IsPrimitiveType() || v.kind == cty.DynamicPseudoType
	}
	if attr := b.Body.Attributes["default"]; attr != nil {
		p.setDefault(b.Labels[0], v, attr, typed == nil)
	}
}

func (p *parser) setDefault(name string, v *variable, attr *hclsyntax.Attribute, inferType bool) {
	value, ok := p.eval(attr.Expr, p.root)
	if !ok {
		return
	}
	if inferType && !value.IsNull() {
		v.isText = value.Type().IsPrimitiveType()
		if v.isText {
			v.kind = value.Type()
		}
	}
	p.assign(name, v, value, attr.NameRange)
}

func (p *parser) assign(name string, v *variable, value cty.Value, at hcl.Range) {
	if v.defaults != nil {
		value = v.defaults.Apply(value)
	}
	value, err := convert.Convert(value, v.kind)
	if err != nil {
		p.problems.addf(at, "the variable %q is of type %s, and this value is not: %v", name, typeexpr.TypeString(v.kind), err)
		return
	}
	v.value, v.isSet = value, true
}

// assignText takes a value from a flag or the environment, which origin names.
func (p *parser) assignText(name string, v *variable, text, origin string) {
	if p.file.Submission.VariableFlags == nil {
		p.file.Submission.VariableFlags = map[string]string{}
	}
	p.file.Submission.VariableFlags[name] = text
	if v.isText {
		p.assign(name, v, cty.StringVal(text), hcl.Range{Filename: origin})
	} else if expr := p.parseExpression(origin, text); expr != nil {
		p.assignLiteral(name, v, expr)
	}
}

// assignLiteral evaluates without variables, so that a string without its quotes is an error.
func (p *parser) assignLiteral(name string, v *variable, expr hclsyntax.Expression) {
	p.enter(expr.Range())
	value, diags := expr.Value(&hcl.EvalContext{Functions: p.root.Functions})
	p.problems.addDiagnostics(diags, expr.Range())
	if !diags.HasErrors() {
		p.assign(name, v, value, expr.Range())
	}
}

func (p *parser) readEnvironment(vars variables) {
	for _, prefix := range []string{"NOMAD_VAR_", "BERTH_VAR_"} {
		for _, entry := range p.in.Env {
			key, text, _ := strings.Cut(entry, "=")
			if name, ok := strings.CutPrefix(key, prefix); ok && vars[name] != nil {
				p.assignText(name, vars[name], text, key)
			}
		}
	}
}

func (p *parser) readFlags(vars variables) {
	for _, flag := range p.in.Vars {
		name, text, ok := strings.Cut(flag, "=")
		at := hcl.Range{Filename: "-var " + name}
		if !ok {
			p.problems.addf(at, "the value is missing: write -var %s=VALUE", name)
		} else if v := p.lookupVariable(vars, name, at); v != nil {
			p.assignText(name, v, text, at.Filename)
		}
	}
}

func (p *parser) lookupVariable(vars variables, name string, at hcl.Range) *variable {
	if vars[name] == nil {
		message := p.in.Filename + ` declares no variable "` + name + `"` +
			document.DidYouMean(name, slices.Sorted(maps.Keys(vars)), ": add a variable block, or remove the value")
		if p.in.Strict {
			p.problems.addf(at, "%s", message)
		} else {
			p.file.warnings = append(p.file.warnings, document.Position{Source: at.Filename, Line: at.Start.Line}.Errorf("%s", message).Error())
		}
	}
	return vars[name]
}

// readVariableFiles returns the names of the files that set nothing.
func (p *parser) readVariableFiles(vars variables) (empty []string) {
	for _, name := range p.in.VarFiles {
		if name == "" {
			p.problems.add("-var-file", 0, "the file's name is empty")
			continue
		}
		text, err := textfile.Read(name)
		if p.readVariableFile(vars, name, text, err) == 0 {
			empty = append(empty, name)
		}
	}
	if p.in.VarContent != "" {
		text, err := textfile.ReadFrom("variables", strings.NewReader(p.in.VarContent))
		p.readVariableFile(vars, "variables", text, err)
	}
	return empty
}

// reportEmptyFiles names them as the likely cause of missing values. If none is missing, they may be meant to be empty.
func (p *parser) reportEmptyFiles(names []string) {
	const message = "the variable file is empty: it sets no variable"
	lacksValues := p.problems.count() > 0
	for _, name := range names {
		if lacksValues {
			p.problems.add(name, 0, message)
		} else {
			p.file.warnings = append(p.file.warnings, document.Position{Source: name, Line: 0}.Errorf("%s", message).Error())
		}
	}
}

// readVariableFile returns the number of values that it finds.
func (p *parser) readVariableFile(vars variables, name string, text []byte, err error) int {
	if err != nil {
		p.problems.add("-var-file", 0, err.Error())
		return 0
	}
	p.file.Submission.Variables += string(bytes.TrimRight(text, "\n")) + "\n"
	if document.StartsLikeJSON(text) {
		return p.readJSONVariables(vars, name, text)
	}
	body := p.parseBody(name, text)
	if body == nil {
		return 0
	}
	for _, b := range body.Blocks {
		p.problems.addf(b.TypeRange, "a variable file holds only lines of NAME = VALUE, not a %s block", b.Type)
	}
	for _, attr := range document.Attributes(body) {
		if v := p.lookupVariable(vars, attr.Name, attr.NameRange); v != nil {
			p.assignLiteral(attr.Name, v, attr.Expr)
		}
	}
	return len(body.Attributes)
}

func (p *parser) readJSONVariables(vars variables, name string, text []byte) int {
	root, err := document.Parse(name, text, document.JSON)
	if err == nil && root.Shape != document.Object {
		err = root.At.Errorf("the file must hold one JSON object")
	}
	if err != nil {
		p.problems.AddError(err)
		return 0
	}
	scan := jsonScan{lines: positions{}}
	scan.value(root, nil, "")
	if len(scan.problems) > 0 {
		p.problems.Problems = append(p.problems.Problems, scan.problems...)
		return 0
	}
	var values ctyjson.SimpleJSONValue
	if err := values.UnmarshalJSON(text); err != nil {
		p.problems.add(name, 1, err.Error())
		return 0
	}
	for key, value := range values.AsValueMap() {
		at := hcl.Range{Filename: name, Start: hcl.Pos{Line: scan.lines.find(key)}}
		if v := p.lookupVariable(vars, key, at); v != nil {
			p.assign(key, v, value, at)
		}
	}
	return values.LengthInt()
}

func (p *parser) applyRule(name string, rule *hclsyntax.Block) {
	p.allowOnly(rule, []string{"condition", "error_message"})
	condition, message := rule.Body.Attributes["condition"], rule.Body.Attributes["error_message"]
	if condition == nil || message == nil {
		p.problems.addf(rule.TypeRange, "a validation block needs a condition and an error_message")
		return
	}
	var holds bool
	var text string
	if decodeInto(p, condition, p.root, &holds) && !holds && decodeInto(p, message, p.root, &text) {
		p.problems.addf(condition.NameRange, "the value of variable %q is not valid: %s", name, strings.TrimSpace(text))
	}
}

// setLocals defines local, evaluating each value after those that it refers to.
func (p *parser) setLocals(body *hclsyntax.Body) {
	const maxLocals = 1000
	var order []*hclsyntax.Attribute
	declared := map[string]*hclsyntax.Attribute{}
	for _, b := range body.Blocks {
		if b.Type != "locals" {
			continue
		}
		p.onlyAttributes(b)
		for _, attr := range document.Attributes(b.Body) {
			if first := declared[attr.Name]; first != nil {
				p.problems.addf(attr.NameRange, "the local %q is already set on line %d", attr.Name, first.NameRange.Start.Line)
			}
			declared[attr.Name] = attr
			order = append(order, attr)
		}
	}
	if len(order) > maxLocals {
		p.problems.addf(order[maxLocals].NameRange, "a file may have at most %d locals", maxLocals)
	}
	values, started := map[string]cty.Value{}, map[string]bool{}
	var resolve func(*hclsyntax.Attribute)
	resolve = func(attr *hclsyntax.Attribute) {
		if _, done := values[attr.Name]; done || p.problems.count() > 0 {
			return
		}
		if started[attr.Name] {
			p.problems.addf(attr.NameRange, "the local %q depends on itself", attr.Name)
			return
		}
		started[attr.Name] = true
		for _, reference := range attr.Expr.Variables() {
			if other := declared[memberName(reference)]; other != nil && reference.RootName() == "local" {
				resolve(other)
			}
		}
		if p.problems.count() > 0 {
			return
		}
		if value, ok := p.eval(attr.Expr, p.root); ok {
			values[attr.Name] = value
			p.root.Variables["local"] = cty.ObjectVal(values)
		}
	}
	for _, attr := range order {
		resolve(attr)
	}
}
