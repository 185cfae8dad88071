package jobspec

import (
	"errors"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// budget is what a file may still expand to, in about bytes. Blocks,
// turns of a loop, and the values of attributes and functions draw on it.
type budget int

const (
	maxExpansion = 64 << 20
	valueCost    = 64
	blockCost    = 1024
	// readingDiscount is for a function's arguments, which take time but no more memory.
	readingDiscount = 16
)

var errTooLarge = errors.New("the job file expands to more than 64 MiB: use fewer or smaller loops, blocks and values")

func (b *budget) spend(cost int) bool {
	*b = max(*b-budget(cost), -1)
	return *b >= 0
}

func (b *budget) spendOn(value cty.Value) bool {
	switch {
	case !b.spend(valueCost):
		return false
	case value.IsNull() || !value.IsKnown():
	case value.Type() == cty.String:
		return b.spend(len(value.AsString()))
	case value.Type() == cty.Number:
		// The length of its digits.
		exponent := value.AsBigFloat().MantExp(nil)
		return b.spend(max(exponent, -exponent) * valueCost / 8)
	case value.CanIterateElements():
		for _, item := range value.Elements() {
			if !b.spendOn(item) {
				return false
			}
		}
	}
	return true
}

// costOf stops counting beyond maxExpansion.
func costOf(values ...cty.Value) float64 {
	scale := budget(maxExpansion)
	for _, value := range values {
		scale.spendOn(value)
	}
	return float64(maxExpansion - scale)
}

// charging returns f, made to draw on the budget. Its arguments are paid for, but
// may hold one value many times, which f would write out.
func (b *budget) charging(name string, f function.Function) function.Function {
	return function.New(&function.Spec{
		Params:   f.Params(),
		VarParam: f.VarParam(),
		Type:     function.StaticReturnType(cty.DynamicPseudoType),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			given := costOf(args...)
			if given > maxExpansion || !b.spend(int(given)/readingDiscount) {
				return cty.NilVal, errTooLarge
			}
			foreseen := max(forecast(name, args, given), 0)
			if foreseen > float64(*b) {
				return cty.NilVal, errTooLarge
			}
			result, err := f.Call(args)
			if err != nil { // try and can go on after it
				b.spend(int(foreseen))
			} else if !b.spend(int(max(foreseen, costOf(result)))) {
				return cty.NilVal, errTooLarge
			}
			return result, err
		},
	})
}

func (p *parser) afford(value cty.Value, at hcl.Range) bool {
	ok := p.budget.spendOn(value)
	if !ok {
		p.reportTooLarge(at)
	}
	return ok
}

// reportTooLarge speaks only once, since everything after that fails too.
func (p *parser) reportTooLarge(at hcl.Range) {
	if !p.tooLarge {
		p.tooLarge = true
		p.problems.addf(at, "%v", errTooLarge)
	}
}

// meter is an expression that passes on the value of the one within, and charges for it.
type meter struct {
	hclsyntax.ParenthesesExpr
	spendOn func(cty.Value) bool
}

func (m *meter) Value(scope *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	value, diags := m.Expression.Value(scope)
	if !m.spendOn(value) {
		return cty.DynamicVal, append(diags, &hcl.Diagnostic{
			Severity: hcl.DiagError, Summary: "Too large", Detail: errTooLarge.Error(), Subject: &m.SrcRange,
		})
	}
	return value, diags
}

// spendOnTurns is for a loop over a collection whose content is paid for.
func (b *budget) spendOnTurns(collection cty.Value) bool {
	if !collection.IsKnown() {
		return b.spend(valueCost)
	}
	return b.spend(valueCost * (1 + int(lengthOf(collection))))
}

// meterRepeats charges each for expression for what it reads and yields, since nested ones
// multiply, and each template for its parts, before they are joined.
func (b *budget) meterRepeats(expr hclsyntax.Expression) {
	metered := func(inner hclsyntax.Expression, spendOn func(cty.Value) bool) hclsyntax.Expression {
		return &meter{hclsyntax.ParenthesesExpr{Expression: inner, SrcRange: inner.Range()}, spendOn}
	}
	visit(expr, func(node hclsyntax.Node) {
		switch node := node.(type) {
		case *hclsyntax.ForExpr:
			// What has a name was paid for when it got it. Anything else may hold one value many times.
			spendOnCollection := b.spendOn
			if _, named := node.CollExpr.(*hclsyntax.ScopeTraversalExpr); named {
				spendOnCollection = b.spendOnTurns
			}
			node.CollExpr, node.ValExpr = metered(node.CollExpr, spendOnCollection), metered(node.ValExpr, b.spendOn)
			if node.KeyExpr != nil {
				node.KeyExpr = metered(node.KeyExpr, b.spendOn)
			}
		case *hclsyntax.TemplateExpr:
			for i, part := range node.Parts {
				if _, literal := part.(*hclsyntax.LiteralValueExpr); !literal {
					node.Parts[i] = metered(part, b.spendOn)
				}
			}
		}
	})
}
