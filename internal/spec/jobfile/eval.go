package jobfile

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

// eval returns the value of expr, or reports why it has none.
func (p *parser) eval(expr hclsyntax.Expression, scope *hcl.EvalContext) (cty.Value, bool) {
	if !isLiteral(expr) {
		if !p.prepared[expr] {
			p.prepared[expr] = true
			p.keepRuntimeReferences(expr, scope)
		}
		p.enter(expr.Range())
	}
	value, diags := expr.Value(scope)
	if diags.HasErrors() && p.explainReferences(expr) {
		return cty.NilVal, false
	}
	for _, diag := range diags {
		if !p.explain(diag) {
			p.problems.addDiagnostics(hcl.Diagnostics{diag}, expr.Range())
		}
	}
	if diags.HasErrors() {
		return cty.NilVal, false
	}
	if !value.IsWhollyKnown() {
		p.problems.addf(expr.Range(), "the expression has no definite value")
		return cty.NilVal, false
	}
	return value, true
}

// isLiteral reports whether expr only spells out its value. It has no references, and is never why a file passes a limit.
func isLiteral(expr hclsyntax.Expression) bool {
	var parts []hclsyntax.Expression
	switch expr := expr.(type) {
	case *hclsyntax.LiteralValueExpr:
	case *hclsyntax.TemplateExpr:
		parts = expr.Parts
	case *hclsyntax.TupleConsExpr:
		parts = expr.Exprs
	default:
		return false
	}
	return !slices.ContainsFunc(parts, func(part hclsyntax.Expression) bool { return !isLiteral(part) })
}

// enter notes where a file is, in case that is where it passes a limit.
func (p *parser) enter(at hcl.Range) { p.mark(fmt.Sprintf("%s:%d", at.Filename, at.Start.Line)) }

// explain reports, in better words than HCL's, an unknown function.
func (p *parser) explain(diag *hcl.Diagnostic) bool {
	if diag.Subject == nil {
		return false
	}
	if call, ok := hcl.DiagnosticExtra[hclsyntax.FunctionCallUnknownDiagExtra](diag); ok {
		name := call.CalledFunctionName()
		p.problems.addf(*diag.Subject, "there is no function %q%s", name, document.DidYouMean(name, slices.Sorted(maps.Keys(p.root.Functions)), ""))
		return true
	}
	return false
}

// explainReferences reports the variables and locals that expr uses and the file lacks.
func (p *parser) explainReferences(expr hclsyntax.Expression) (found bool) {
	for _, reference := range expr.Variables() {
		root, name := reference.RootName(), memberName(reference)
		if root != "var" && root != "local" || name == "" {
			continue
		}
		known := p.root.Variables[root].Type().AttributeTypes()
		if _, ok := known[name]; ok {
			continue
		}
		what, remedy := "variable", `: add a block variable "`+name+`" {}`
		if root == "local" {
			what = "local"
			remedy = ": set it in a locals block"
		}
		p.problems.addf(reference.SourceRange(), "no %s %q is declared%s", what, name,
			document.DidYouMean(name, slices.Sorted(maps.Keys(known)), remedy))
		found = true
	}
	return found
}

// memberName returns the x of var.x or var["x"].
func memberName(reference hcl.Traversal) string {
	if len(reference) > 1 {
		switch step := reference[1].(type) {
		case hcl.TraverseAttr:
			return step.Name
		case hcl.TraverseIndex:
			if step.Key.Type() == cty.String {
				return step.Key.AsString()
			}
		}
	}
	return ""
}

// keepRuntimeReferences makes each reference to an undefined name, such as ${attr.kernel.name}
// or ${NOMAD_PORT_http}, evaluate to its own text, for the scheduler or the client to fill in.
func (p *parser) keepRuntimeReferences(expr hclsyntax.Expression, scope *hcl.EvalContext) {
	undefined := map[hcl.Range]bool{}
	for _, reference := range expr.Variables() {
		if !defines(scope, reference.RootName()) {
			undefined[reference.SourceRange()] = true
		}
	}
	if len(undefined) == 0 {
		return
	}
	visit(expr, func(node hclsyntax.Node) {
		switch node := node.(type) {
		case *hclsyntax.FunctionCallExpr:
			if node.Name == "convert" && len(node.Args) == 2 {
				for _, typeName := range node.Args[1].Variables() {
					delete(undefined, typeName.SourceRange())
				}
			}
		case *hclsyntax.ScopeTraversalExpr:
			if at := node.Traversal.SourceRange(); undefined[at] {
				text := referenceText(p.sources[at.Filename], at)
				node.Traversal = hcl.Traversal{hcl.TraverseRoot{Name: text, SrcRange: at}}
				p.root.Variables[text] = cty.StringVal(text)
			}
		}
	})
}

func defines(scope *hcl.EvalContext, name string) bool {
	for ; scope != nil; scope = scope.Parent() {
		if _, ok := scope.Variables[name]; ok {
			return true
		}
	}
	return false
}

// referenceText returns the reference within ${ and }, keeping any spaces that it has there.
func referenceText(source []byte, at hcl.Range) string {
	before := bytes.TrimRight(source[:at.Start.Byte], " \t")
	after := bytes.TrimLeft(source[at.End.Byte:], " \t")
	if bytes.HasSuffix(before, []byte("${")) && bytes.HasPrefix(after, []byte("}")) {
		return "${" + string(source[len(before):len(source)-len(after)]) + "}"
	}
	return "${" + string(at.SliceBytes(source)) + "}"
}

// visit calls f for each node of expr, parents first.
func visit(expr hclsyntax.Expression, f func(hclsyntax.Node)) {
	_ = hclsyntax.VisitAll(expr, func(node hclsyntax.Node) hcl.Diagnostics {
		f(node)
		return nil
	})
}
