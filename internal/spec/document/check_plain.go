package document

import (
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// checkPlain is for parsed HCL that is evaluated without a budget. It finds what can
// run for hours: nested loops multiply, and arithmetic can make a number of a billion digits.
func checkPlain(root hclsyntax.Node) (found *fault) {
	_ = hclsyntax.VisitAll(root, func(node hclsyntax.Node) hcl.Diagnostics {
		// Attributes are visited in no order.
		if line := node.Range().Start.Line; computes(node) && (found == nil || line < found.line) {
			found = faultf(line, "this file can have no loops or arithmetic: write out the value")
		}
		return nil
	})
	return found
}

func computes(node hclsyntax.Node) bool {
	switch node := node.(type) {
	case *hclsyntax.ForExpr:
		return true
	case *hclsyntax.BinaryOpExpr:
		// With a bare word it is text without its quotes, such as cni/backend, and fails at once.
		_, leftWord := node.LHS.(*hclsyntax.ScopeTraversalExpr)
		_, rightWord := node.RHS.(*hclsyntax.ScopeTraversalExpr)
		return node.Op.Type == cty.Number && !leftWord && !rightWord
	case *hclsyntax.UnaryOpExpr:
		_, literal := node.Val.(*hclsyntax.LiteralValueExpr)
		return node.Op.Type == cty.Number && !literal
	}
	return false
}
